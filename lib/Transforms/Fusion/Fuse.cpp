// Groups the stored values, the roots, into kernels. In program order, a root
// joins the kernel that it depends on last, or one that reads the same large
// input; otherwise it starts a kernel. Roots only ever move earlier, and never
// past what they read, so no cycle can form.

#include "ProgramPass.h"
#include "mlir/IR/IRMapping.h"
#include "weft/Analysis/Materialization.h"
#include "weft/Dialect/FusionPlan.h"

#include <deque>

namespace weft::ir {

#define GEN_PASS_DEF_FUSE
#include "weft/Transforms/Passes.h.inc"

namespace {

constexpr size_t MaxRoots = 32;
/// Threads need at least this many rows to share.
constexpr int64_t MinRows = 16;
/// A GPU gives a row one block at most, so it needs more of them if they are
/// long.
constexpr int64_t MinGpuRows = 256, ShortGpuRow = 1 << 14;
/// Work on this few elements costs less than starting a kernel.
constexpr int64_t Tiny = 16;

/// A kernel, or an op that stays as it is.
struct Node {
  /// An op's number, and then the order among nodes moved up behind that op.
  using Position = std::pair<int, int>;
  Position position;
  Operation *op = nullptr;
  SmallVector<Value> roots;
  int rows = Shape::MaxRank;
};

/// The elements that computing `root` visits.
int64_t workOf(Value root) {
  auto reduce = root.getDefiningOp<ReduceOp>();
  return shapeOf(reduce ? reduce.getOperand() : root).elements();
}

class Fuser {
public:
  Fuser(mlir::Block &block, bool gpu)
      : block(block), gpu(gpu),
        materializations(chooseMaterializations(block)) {}

  void run() {
    for (auto [number, op] : llvm::enumerate(block))
      place(&op, {int(number), 0});
    for (Node &node : nodes)
      llvm::erase_if(node.roots, [&](Value root) {
        return materializations.at(root) == Materialization::Cached &&
               !readFromMemory.contains(root);
      });
    rebuild();
  }

private:
  /// Whether kernels read `value` rather than compute it, as part of `root`.
  bool isStored(Value value, Value root) const {
    auto scatter = root.getDefiningOp<ScatterOp>();
    return materializations.lookup_or(value, Materialization::Required) >=
               Materialization::Cached ||
           (scatter && value == scatter.getOperand());
  }

  void place(Operation *op, Node::Position position) {
    if (!isFusible(op) ||
        materializations[op->getResult(0)] == Materialization::View) {
      Node &node = nodes.emplace_back(Node{position, op});
      for (Value result : op->getResults())
        nodeOf[result] = &node;
      return;
    }
    Value root = op->getResult(0);
    if (materializations[root] == Materialization::Inline)
      return;

    Reads reads =
        readsOf(root, [&](Value value) { return isStored(value, root); });
    Node *latest = nullptr;
    for (Value source : reads.keys())
      if (Node *node = nodeOf.lookup(source);
          node && (!latest || latest->position < node->position))
        latest = node;
    Node::Position ready = latest ? latest->position : Node::Position(-1, 0);

    Node *home = latest && tryJoin(*latest, root, reads) ? latest : nullptr;
    for (Value source : reads.keys()) {
      Node *sibling = lastReader.lookup(source);
      if (!home && sibling && sibling->position > ready &&
          shapeOf(source).elements() >= workOf(root) &&
          tryJoin(*sibling, root, reads))
        home = sibling;
    }
    if (!home) {
      // A small result is best taken while its sources are still in cache.
      if (isa<ReduceOp>(op) || workOf(root) <= Tiny)
        position = {ready.first, int(nodes.size()) + 1};
      home = &nodes.emplace_back(Node{position, nullptr, {root}});
    }

    nodeOf[root] = home;
    for (auto [source, access] : reads) {
      lastReader[source] = home;
      if (nodeOf.lookup(source) != home || !access.pointwise ||
          shapeOf(source) != shapeOf(root))
        readFromMemory.insert(source);
    }
  }

  bool tryJoin(Node &node, Value root, const Reads &reads) const {
    auto refuse = [](const char *why) {
      tally(why);
      return false;
    };
    if (node.op)
      return false;
    if (node.roots.size() == MaxRoots)
      return refuse("joins refused: the kernel is full");
    if (root.getDefiningOp<ScatterOp>() ||
        node.roots[0].getDefiningOp<ScatterOp>())
      return refuse("joins refused: a scatter runs alone");
    Shape shape = shapeOf(root);
    int rows = std::min(node.rows, sharedRank(shape, shapeOf(node.roots[0])));
    for (auto [source, access] : reads)
      if (nodeOf.lookup(source) == &node)
        rows = std::min(rows, access.rows);

    int64_t rowCount = Shape(shape.begin(), shape.begin() + rows).elements();
    bool tiny = true, alike = rows == shape.rank(), byRows = true;
    for (Value member : llvm::concat<const Value>(node.roots, ArrayRef(root))) {
      auto reduce = member.getDefiningOp<ReduceOp>();
      tiny &= workOf(member) <= Tiny;
      alike &= shapeOf(member) == shape;
      byRows &=
          !reduce || reduce.getDims().empty() || reduce.getDims()[0] >= rows;
      byRows &= !gpu || rowCount >= MinGpuRows ||
                workOf(member) <= rowCount * ShortGpuRow;
    }
    if (!tiny && !alike && !(byRows && rowCount >= MinRows))
      return refuse("joins refused: too few rows in common");
    tally("values that joined a kernel");
    node.rows = rows;
    node.roots.push_back(root);
    return true;
  }

  void rebuild() {
    auto order = llvm::to_vector(llvm::make_pointer_range(nodes));
    llvm::sort(order,
               [](Node *a, Node *b) { return a->position < b->position; });
    mlir::OpBuilder builder(block.getParentOp());
    mlir::Block *after = builder.createBlock(&block);
    mlir::IRMapping stored;
    for (Value argument : block.getArguments())
      stored.map(argument,
                 after->addArgument(argument.getType(), argument.getLoc()));
    for (Node *node : order) {
      if (node->op)
        builder.clone(*node->op, stored);
      else
        emitFusion(builder, *node, stored);
    }
    block.erase();
  }

  void emitFusion(mlir::OpBuilder &builder, const Node &node,
                  mlir::IRMapping &stored) const {
    llvm::SetVector<Value> inputs,
        computed(node.roots.begin(), node.roots.end());
    for (size_t i = 0; i < computed.size(); ++i)
      for (Value operand : computed[i].getDefiningOp()->getOperands()) {
        bool isInput =
            isStored(operand, node.roots[0]) && nodeOf.lookup(operand) != &node;
        (isInput ? inputs : computed).insert(operand);
      }

    tally("kernels");
    // An order that depends only on the kernel lets equal kernels look equal.
    mlir::IRMapping inner;
    auto fusion = FusionOp::create(
        builder, node.roots.back().getLoc(), ValueRange(node.roots).getTypes(),
        llvm::map_to_vector(inputs, [&](Value input) {
          return stored.lookupOrDefault(input);
        }));
    mlir::OpBuilder::InsertionGuard guard(builder);
    mlir::Block *body = builder.createBlock(&fusion.getRegion());
    for (Value input : inputs)
      inner.map(input, body->addArgument(input.getType(), fusion.getLoc()));
    YieldOp::create(builder, fusion.getLoc(),
                    llvm::map_to_vector(node.roots, [&](Value root) {
                      return cloneTree(builder, root, inner);
                    }));
    stored.map(node.roots, fusion.getResults());
  }

  static Value cloneTree(mlir::OpBuilder &builder, Value value,
                         mlir::IRMapping &cloned) {
    if (!cloned.contains(value)) {
      for (Value operand : value.getDefiningOp()->getOperands())
        cloneTree(builder, operand, cloned);
      builder.clone(*value.getDefiningOp(), cloned);
    }
    return cloned.lookup(value);
  }

  mlir::Block &block;
  bool gpu;
  DenseMap<Value, Materialization> materializations;
  std::deque<Node> nodes;
  DenseMap<Value, Node *> nodeOf, lastReader;
  /// Values that some reader cannot take from a register.
  llvm::DenseSet<Value> readFromMemory;
};

/// Moves into a region the outer values that it can make for free, which would
/// otherwise have to be stored.
class Sinker {
public:
  void run(mlir::Block &block) {
    for (Operation &op : block)
      if (isa<DataFlowOpInterface>(op))
        for (mlir::Region &region : op.getRegions()) {
          run(region.front());
          mlir::IRMapping copies;
          for (Operation &user : region.front())
            for (mlir::OpOperand &operand : user.getOpOperands())
              operand.set(sink(operand.get(), &user, copies));
        }
  }

private:
  bool isFree(Value value) {
    if (auto entry = known.find(value); entry != known.end())
      return entry->second;
    Operation *op = value.getDefiningOp();
    bool free = op && isFusible(op) && !isa<ReduceOp, ScatterOp>(op) &&
                (!isa<Pointwise>(op) || cast<Pointwise>(op).cost() == 1) &&
                llvm::all_of(op->getOperands(),
                             [&](Value operand) { return isFree(operand); });
    return known[value] = free;
  }

  Value sink(Value value, Operation *user, mlir::IRMapping &copies) {
    if (value.getParentBlock() == user->getBlock() || copies.contains(value) ||
        !(value.getDefiningOp<BroadcastOp>() || isFree(value)))
      return copies.lookupOrDefault(value);
    for (Value operand : value.getDefiningOp()->getOperands())
      sink(operand, user, copies);
    return mlir::OpBuilder(user)
        .clone(*value.getDefiningOp(), copies)
        ->getResult(0);
  }

  DenseMap<Value, bool> known;
};

/// Constants gather at a block's start, where the zeros of a scatter would take
/// memory throughout.
void sinkSplats(mlir::Block &block) {
  llvm::SmallPtrSet<Operation *, 32> placed;
  for (Operation &op : block)
    for (Value input : inputsOf(&op))
      if (auto constant = input.getDefiningOp<ConstantOp>();
          constant && constant.isSplat() && constant->getBlock() == &block &&
          placed.insert(constant).second)
        constant->moveBefore(&op);
}

void fuseBlocks(mlir::Block &block, bool gpu) {
  for (DataFlowOpInterface op : block.getOps<DataFlowOpInterface>())
    for (mlir::Region &region : op->getRegions())
      fuseBlocks(region.front(), gpu);
  sinkSplats(block);
  Fuser(block, gpu).run();
}

class Fuse : public ProgramPass<impl::FuseBase<Fuse>> {
  LogicalResult runOn(FuncOp function) override {
    Sinker().run(function.front());
    eraseUnusedOps(function.front());
    fuseBlocks(function.front(), targetOf(function).isGpu());
    return success();
  }
};

} // namespace
} // namespace weft::ir
