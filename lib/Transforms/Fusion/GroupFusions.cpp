// Goes through a block in order, and puts off each fusion until another op
// needs it, or until what it keeps alive would take too much memory. A launch
// then takes every fusion that is ready: those that were put off, and later
// ones for whose results there is room.
//
// So the casts of the weights run with the first of them, and the sums for the
// gradients' norm wait for the optimizer, which leaves one launch for each of
// their levels.

#include "LiveBytes.h"
#include "ProgramPass.h"
#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/FusionPlan.h"
#include "weft/Dialect/Stages.h"
#include "weft/Transforms/Views.h"

#include <set>

namespace weft::ir {

#define GEN_PASS_DEF_GROUPFUSIONS
#include "weft/Transforms/Passes.h.inc"

/// The peak of live bytes may grow by this part of it, or by this much.
constexpr int64_t SlackShare = 128, MinSlackBytes = 64 << 10;
/// A buffer of this size is worth reading while the cache has it, and freeing.
constexpr int64_t LargeBytes = 16 << 20;
/// A kernel that reduces in one of several stages, and has an operand or result
/// this large, keeps its own block size and registers.
constexpr int64_t LargeElements = 1 << 20;

static bool isWorthGrouping(Operation *op) {
  auto fusion = dyn_cast<FusionOp>(op);
  if (!fusion || !canJoinGroup(fusion))
    return false;
  auto isLarge = [](Value value) {
    return shapeOf(value).elements() > LargeElements;
  };
  return (llvm::none_of(op->getOperands(), isLarge) &&
          llvm::none_of(op->getResults(), isLarge)) ||
         fusion.getOps<ReduceOp>().empty() ||
         FusionPlan(fusion).stages().size() == 1;
}

/// Nothing moves past it. The memory that a region takes is not known here.
static bool isWall(Operation *op) {
  return talksToStages(op) || isControlFlow(op) ||
         op->hasTrait<mlir::OpTrait::IsTerminator>();
}

/// Collects the users of a value and of its views.
static void collectUsers(Value value, SmallVector<Operation *> &users) {
  for (mlir::OpOperand &use : value.getUses()) {
    if (isView(use.getOwner()))
      collectUsers(use.getOwner()->getResult(use.getOperandNumber()), users);
    else
      users.push_back(use.getOwner());
  }
}

/// Moves the members into a new group before `point`.
static void buildGroup(ArrayRef<Operation *> members, Operation *point) {
  tally("kernels that share a launch", std::ssize(members));
  llvm::SetVector<Value> inputs;
  Values results;
  for (Operation *member : members) {
    inputs.insert_range(member->getOperands());
    llvm::append_range(results, member->getResults());
  }
  Builder b(members[0]->getLoc(), point);
  auto group = FusionGroupOp::create(b, ValueRange(results).getTypes(),
                                     inputs.getArrayRef());
  for (auto [result, outer] : llvm::zip(results, group.getResults()))
    result.replaceAllUsesWith(outer);
  auto body = [&](ValueRange arguments) {
    mlir::IRMapping inner;
    inner.map(inputs, arguments);
    for (Operation *member : members) {
      member->moveBefore(b.getBlock(), b.getBlock()->end());
      member->setOperands(lookUp(inner, member->getOperands()));
    }
    return results;
  };
  group.getRegion().push_back(
      buildBlock(b, group.getOperandTypes(), body).release());
}

namespace {

/// An op. Its number is its position before any has moved.
struct Node {
  enum class Kind : uint8_t {
    Fixed,
    Member,
    /// A reshape, which is put off with its operand.
    View
  };

  Operation *op;
  Kind kind = Kind::Fixed;
  /// The next wall's number, which may be its own.
  int wall = 0;
  /// How many of the ops that must come before it have no place yet.
  int waitsFor = 0;
  SmallVector<int> successors;
  /// Indices of the temporaries that it reads, and those that it reads last.
  SmallVector<int> reads, lastReads;
  int64_t resultBytes = 0;
  bool mayComeEarly = true, isPlaced = false;
};

/// A buffer in the arena.
struct Temporary {
  int64_t bytes = 0;
  int unplacedReaders = 0;
  /// Whether only readers that were put off keep it alive.
  bool isOverdue = false;
};

class Grouper {
public:
  explicit Grouper(mlir::Block &block)
      : block(block), live(int(block.getOperations().size())) {
    for (Operation &op : block) {
      numbers[&op] = int(nodes.size());
      nodes.push_back({&op, isWorthGrouping(&op) ? Node::Kind::Member
                            : isa<ReshapeOp>(op) ? Node::Kind::View
                                                 : Node::Kind::Fixed});
    }
    for (int wall = 0; Node &node : llvm::reverse(nodes))
      node.wall = wall = isWall(node.op) ? numbers[node.op] : wall;
    for (Node &node : nodes) {
      followInputs(node);
      for (Value result : node.op->getResults())
        followResult(node, result);
    }
    for (Value argument : block.getArguments())
      keepOverwriterLast(argument);
    int64_t peak = live.most(0, int(nodes.size()) - 1);
    limit = peak + std::max(peak / SlackShare, MinSlackBytes);
  }

  void run() {
    for (auto [number, node] : llvm::enumerate(nodes))
      if (node.kind == Node::Kind::Member && node.waitsFor == 0)
        release(int(number));
    for (; now < std::ssize(nodes); ++now) {
      Node &node = nodes[now];
      while (!ready.empty() && *ready.begin() < now && !canWait(node))
        launch();
      if (node.kind == Node::Kind::Fixed)
        place(now);
      else if (node.waitsFor == 0 && !node.isPlaced)
        release(now);
      for (int read : node.lastReads)
        setOverdue(temporaries[read], temporaries[read].unplacedReaders > 0);
    }
    Operation *end = block.getTerminator();
    for (ArrayRef<Operation *> ops : llvm::drop_end(order))
      ops.size() == 1 ? ops[0]->moveBefore(end) : buildGroup(ops, end);
  }

private:
  void addEdge(int first, int second) {
    nodes[first].successors.push_back(second);
    ++nodes[second].waitsFor;
  }

  /// The ops of the block that read a value, in order.
  SmallVector<int> readersOf(Value value) const {
    SmallVector<Operation *> users;
    collectUsers(value, users);
    auto readers = llvm::map_to_vector(users, [&](Operation *user) {
      return numbers.at(block.findAncestorOpInBlock(*user));
    });
    llvm::sort(readers);
    readers.erase(llvm::unique(readers), readers.end());
    return readers;
  }

  void followInputs(Node &node) {
    int number = numbers[node.op];
    for (Value input : inputsOf(node.op))
      if (auto source = numbers.find(input.getDefiningOp());
          source != numbers.end())
        addEdge(source->second, number);
  }

  void followResult(Node &node, Value result) {
    if (isView(node.op) || isa<ConstantOp>(node.op))
      return;
    SmallVector<int> readers = readersOf(result);
    for (int reader : SmallVector<int>(readers)) {
      // What lies between a collective and its readers hides it. Its operand
      // lives until the first of them.
      Operation *op = nodes[reader].op;
      nodes[reader].mayComeEarly &= !isCollective(node.op);
      if (!isCollective(op))
        continue;
      node.mayComeEarly = false;
      if (SmallVector<int> waiters = readersOf(op->getResult(0));
          !waiters.empty())
        readers.push_back(waiters[0]);
    }
    int first = numbers[node.op],
        last = readers.empty() ? first : *llvm::max_element(readers);
    // What the block yields has memory elsewhere, perhaps still in use earlier.
    // What a stage transfer passes is in a ring, which is there all the time.
    bool isYielded = last + 1 == std::ssize(nodes) &&
                     llvm::is_contained(readersOf(result), last);
    node.mayComeEarly &= !isYielded;
    if (isYielded ||
        (last > node.wall && isa<StageTransferOp>(nodes[node.wall].op)))
      return;

    int64_t bytes = typeOf(result).bytes();
    live.add(first, last, bytes);
    node.resultBytes += bytes;
    for (int reader : readers)
      nodes[reader].reads.push_back(int(temporaries.size()));
    nodes[last].lastReads.push_back(int(temporaries.size()));
    temporaries.push_back({bytes, int(readers.size())});
  }

  /// The last reader of a donated input or a carry can write the next value
  /// over it only if it stays the last, and has a launch without the others.
  void keepOverwriterLast(Value argument) {
    SmallVector<int> readers = readersOf(argument);
    if (readers.size() < 2 ||
        llvm::none_of(nodes[readers.back()].op->getResults(), [&](Value next) {
          return typeOf(next) == typeOf(argument);
        }))
      return;
    for (int reader : llvm::drop_end(readers))
      addEdge(reader, readers.back());
  }

  /// Whether the fusions that were put off can wait until after `node`.
  bool canWait(const Node &node) const {
    return !(node.kind == Node::Kind::Fixed && node.waitsFor > 0) &&
           node.wall != now && !(isHeavy(node.op) && largeOverdue > 0) &&
           live.most(now, now) + overdueBytes <= limit;
  }

  /// Sets aside memory for the results of a later fusion, if there is room.
  bool bringForward(int number) {
    int64_t bytes = nodes[number].resultBytes;
    if (number > nodes[now].wall ||
        live.most(now, number - 1) + overdueBytes + bytes > limit)
      return false;
    live.add(now, number - 1, bytes);
    return true;
  }

  void launch() {
    SmallVector<int> members;
    size_t buffers = 0;
    // Stopping at the first that does not fit keeps the time linear.
    for (int number : ready) {
      Operation *op = nodes[number].op;
      buffers += op->getNumOperands() + op->getNumResults();
      if ((buffers > MaxKernelBuffers && !members.empty()) ||
          (number > now && !bringForward(number)))
        break;
      members.push_back(number);
    }
    for (int number : members)
      ready.erase(number);
    place(members);
  }

  /// Gives the ops the next place, together.
  void place(ArrayRef<int> together) {
    order.push_back(llvm::map_to_vector(
        together, [&](int number) { return nodes[number].op; }));
    for (int number : together) {
      Node &node = nodes[number];
      node.isPlaced = true;
      for (int read : node.reads)
        if (--temporaries[read].unplacedReaders == 0)
          setOverdue(temporaries[read], false);
      for (int successor : node.successors)
        if (--nodes[successor].waitsFor == 0)
          release(successor);
    }
  }

  /// All that the op waits for has its place.
  void release(int number) {
    const Node &node = nodes[number];
    if (node.kind == Node::Kind::View && number <= now)
      place(number);
    if (node.kind == Node::Kind::Member && (number <= now || node.mayComeEarly))
      ready.insert(number);
  }

  void setOverdue(Temporary &temporary, bool isOverdue) {
    int change = isOverdue - std::exchange(temporary.isOverdue, isOverdue);
    overdueBytes += change * temporary.bytes;
    largeOverdue += temporary.bytes >= LargeBytes ? change : 0;
  }

  mlir::Block &block;
  std::vector<Node> nodes;
  DenseMap<Operation *, int> numbers;
  std::vector<Temporary> temporaries;
  /// As the ops were, but with the results of those that have come early.
  LiveBytes live;
  int64_t limit = 0, overdueBytes = 0, largeOverdue = 0;

  /// The number of the op that the sweep has reached.
  int now = 0;
  /// The members that the next launch may take.
  std::set<int> ready;
  std::vector<SmallVector<Operation *, 1>> order;
};

void groupIn(mlir::Block &block) {
  for (DataFlowOpInterface op : block.getOps<DataFlowOpInterface>())
    for (mlir::Region &region : op->getRegions())
      groupIn(region.front());
  Grouper(block).run();
}

class GroupFusions : public ProgramPass<impl::GroupFusionsBase<GroupFusions>> {
  LogicalResult runOn(FuncOp function) override {
    if (targetOf(function).isGpu())
      groupIn(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
