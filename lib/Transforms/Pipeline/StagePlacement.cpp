#include "StagePlacement.h"

#include "PipelinedOps.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {
namespace {

/// Every stage gets a result that is no larger, so that any process can read
/// it.
constexpr int64_t SmallBytes = 4096;

class StagePlacement {
public:
  StagePlacement(FuncOp function, const ScanSplitter &splitter)
      : function(function), splitter(splitter), pipeline(pipelineOf(function)),
        loads(pipeline.route.stages) {
    for (Port port : Port::argumentsOf(function))
      addArgument(port);
  }

  void run() {
    // A stack's slices and its concatenation never run: each part goes to its
    // stage as it is.
    llvm::DenseSet<Operation *> ends;
    for (Value part : roots.keys())
      ends.insert(part.getDefiningOp());
    for (unsigned result : splitter.results.keys())
      ends.insert(Port::result(function, result).value().getDefiningOp());
    auto ops = llvm::to_vector(
        llvm::make_pointer_range(function.front().without_terminator()));
    // What follows the last op of the model.
    Operation **rest =
        llvm::find_if(llvm::reverse(ops), [&](Operation *op) {
          return !ends.contains(op) &&
                 (segmentOf(op) || op->hasAttr(attr::MicrobatchLoop));
        }).base();
    for (Operation *&op : ops) {
      if (&op == rest)
        findUpdates({rest, ops.end()});
      if (ends.contains(op))
        setSegment(op, std::nullopt);
      else if (op->hasAttr(attr::MicrobatchLoop))
        visitLoop(cast<ScanOp>(op));
      else if (isAssociative(op))
        visitTree(op);
      else
        visit(op);
    }
    std::vector<StageMap> results;
    for (Port port : Port::resultsOf(function))
      results.push_back(placeResult(port));
    editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
      StageMap stages =
          port.isResult ? results[port.index] : stagesOfArgument(port);
      attributes.erase(attr::Stages);
      if (!stages.parts.empty())
        attributes.set(attr::Stages,
                       toAttribute(function.getContext(), stages));
    });
  }

private:
  /// The stage of the largest placed value that another is made of.
  struct Pull {
    int stage = 0;
    /// -1 if there is none.
    int64_t elements = -1;
  };

  /// An argument, or the part of it that starts at a row.
  using Root = std::pair<unsigned, int64_t>;

  void addArgument(Port port) {
    if (isEverywhere(port))
      return;
    bool isCut = splitter.arguments.contains(port.index);
    if (std::optional pinned = stagesOf(port);
        pinned && pinned->isCut() == isCut)
      for (const StageMap::Part &part : pinned->parts)
        homes.try_emplace({port.index, part.begin}, part.stage);
    if (!isCut)
      roots[port.value()] = {port.index, 0};
    for (Operation *user : port.value().getUsers())
      if (isCut)
        roots[user->getResult(0)] = {port.index,
                                     cast<SliceOp>(user).getStart()[0]};
  }

  Pull pullOf(Value value) const {
    if (auto root = roots.find(value); root != roots.end())
      if (auto home = homes.find(root->second); home != homes.end())
        return {home->second, shapeOf(value).elements()};
    return pulls.lookup(value);
  }

  Pull pullOn(Operation *op) const {
    Pull most;
    for (Value input : inputsOf(op))
      most = std::max(most, pullOf(input), [](Pull a, Pull b) {
        return std::pair(a.elements, -a.stage) <
               std::pair(b.elements, -b.stage);
      });
    return most;
  }

  /// What goes into a weight's next value element by element, as its moments
  /// do, belongs with the weight, wherever the gradient was made.
  void findUpdates(ArrayRef<Operation *> ops) {
    for (Port port : Port::resultsOf(function)) {
      std::optional<unsigned> like = port.getIndex(attr::Like);
      auto cut = splitter.results.find(port.index);
      bool isCut = cut != splitter.results.end();
      Values parts = isCut ? Values(port.value().getDefiningOp()->getOperands())
                           : Values{port.value()};
      for (auto [i, part] : llvm::enumerate(parts))
        if (auto home = like ? homes.find({*like, isCut ? cut->second[i] : 0})
                             : homes.end();
            home != homes.end())
          updates.try_emplace(part.getDefiningOp(), home->second);
    }
    for (Operation *op : llvm::reverse(ops))
      for (Value operand : op->getOperands())
        if (auto update = updates.find(op);
            update != updates.end() && isa<Pointwise>(op) &&
            !operand.getDefiningOp<BroadcastOp>())
          updates.try_emplace(operand.getDefiningOp(), int(update->second));
  }

  /// Chooses a stage for the arguments that `value` still needs.
  void demand(Value value, int stage) {
    Operation *op = value.getDefiningOp();
    if (auto root = roots.find(value); root != roots.end()) {
      if (homes.try_emplace(root->second, stage).second)
        loads[stage] += typeOf(value).bytes();
    } else if (!op) {
      auto argument = cast<mlir::BlockArgument>(value);
      if (auto loop = dyn_cast<ScanOp>(argument.getOwner()->getParentOp()))
        demand(loop->getOperand(argument.getArgNumber()), stage);
    } else if (!segmentOf(op) && !op->hasAttr(attr::MicrobatchLoop) &&
               demanded.insert(op).second) {
      for (Value input : inputsOf(op))
        demand(input, stage);
      for (Value result : op->getResults())
        pulls[result] = pullOn(op);
    }
  }

  void place(Operation *op, int stage) {
    for (Value input : inputsOf(op))
      demand(input, stage);
    for (Value result : op->getResults())
      pulls[result] = {stage, shapeOf(result).elements()};
  }

  void visit(Operation *op) {
    if (std::optional<int> segment = segmentOf(op))
      return place(op, pipeline.route.stageOf(*segment));
    int64_t read = 0, written = 0;
    int depth = 0;
    for (Value input : inputsOf(op)) {
      read = std::max(read, shapeOf(input).elements());
      depth = std::max(depth, depths.lookup(input.getDefiningOp()) + 1);
    }
    for (Value result : op->getResults())
      written = std::max(written, shapeOf(result).elements());
    // What grows, as a broadcast does, is better done where it is needed.
    Pull pull = pullOn(op);
    if (pull.elements >= std::max(read, written) ||
        (pull.elements > 1 && written < read) || depth > MaxFreeDepth) {
      int stage = updates.lookup_or(op, pull.stage);
      setSegment(op, stage);
      return place(op, stage);
    }
    depths[op] = depth;
    for (Value result : op->getResults())
      pulls[result] = pull;
  }

  void visitLoop(ScanOp loop) {
    SmallVector<std::pair<int, Operation *>> placed;
    for (Operation &op : *loop.getBody())
      if (std::optional<int> segment = segmentOf(&op))
        placed.emplace_back(*segment, &op);
    for (int segment = 0; segment < pipeline.route.segments(); ++segment)
      for (auto [own, op] : placed)
        if (own == segment)
          place(op, pipeline.route.stageOf(segment));
    for (auto [result, yield] :
         llvm::zip(loop.getResults(), yieldsOf(*loop.getBody()))) {
      int stage =
          pipeline.route.stageOf(segmentOf(yield.getDefiningOp()).value_or(0));
      demand(yield, stage);
      pulls[result] = {stage, shapeOf(result).elements()};
    }
  }

  static bool isAssociative(Operation *op) {
    if (!isa<AddOp, AndOp, OrOp, MaxOp, MinOp>(op) || segmentOf(op))
      return false;
    auto [dtype, shape] = typeOf(op->getResult(0));
    return shape.rank() == 0 && (!isFloat(dtype) || byteWidth(dtype) > 2);
  }

  static bool isBranchOf(Operation *op, Operation *user) {
    return op && op->hasOneUse() && op->getName() == user->getName() &&
           op->getBlock() == user->getBlock() && !segmentOf(op) &&
           !segmentOf(user);
  }

  /// A sum over all weights, as for their norm, is first taken in each stage.
  void visitTree(Operation *root) {
    if (root->hasOneUse() && isBranchOf(root, *root->user_begin()))
      return;
    SmallVector<Operation *> tree = {root};
    std::map<int, Values> leaves;
    for (size_t i = 0; i < tree.size(); ++i)
      for (Value operand : tree[i]->getOperands()) {
        if (isBranchOf(operand.getDefiningOp(), tree[i]))
          tree.push_back(operand.getDefiningOp());
        else
          leaves[pullOf(operand).stage].push_back(operand);
      }
    if (leaves.size() < 2 || tree.size() < 2) {
      for (Operation *op : llvm::reverse(tree))
        visit(op);
      return;
    }
    mlir::OpBuilder b(root);
    auto combine = [&](Value total, Value term) {
      if (!total)
        return term;
      Operation *op = b.clone(*root);
      op->setOperands({total, term});
      visit(op);
      return Value(op->getResult(0));
    };
    Values totals;
    for (const auto &[stage, terms] : leaves)
      totals.push_back(
          std::accumulate(terms.rbegin(), terms.rend(), Value(), combine));
    root->getResult(0).replaceAllUsesWith(
        std::accumulate(totals.begin(), totals.end(), Value(), combine));
    for (Operation *op : tree)
      op->erase();
  }

  /// For a result or a part of one. What could be anywhere evens out memory.
  int stageFor(Value value, std::optional<Root> replaced) {
    Pull pull = pullOf(value);
    int stage = pull.elements >= 0
                    ? pull.stage
                    : int(llvm::min_element(loads) - loads.begin());
    if (replaced)
      stage = homes.try_emplace(*replaced, stage).first->second;
    else
      loads[stage] += typeOf(value).bytes();
    demand(value, stage);
    return stage;
  }

  StageMap placeResult(Port port) {
    std::optional<unsigned> like = port.getIndex(attr::Like);
    if (like && isEverywhere(Port::argument(function, *like)))
      like.reset();
    auto replaced = [&](int64_t row) {
      return like ? std::optional(Root(*like, row)) : std::nullopt;
    };
    StageMap stages{pipeline.axis};
    if (auto cut = splitter.results.find(port.index);
        cut != splitter.results.end()) {
      for (auto [part, begin, end] :
           llvm::zip(port.value().getDefiningOp()->getOperands(), cut->second,
                     llvm::drop_begin(cut->second)))
        stages.parts.push_back({stageFor(part, replaced(begin)), begin, end});
      return stages;
    }
    if (!like && port.globalType().bytes() <= SmallBytes) {
      demand(port.value(), pullOf(port.value()).stage);
      return {};
    }
    return StageMap::on(pipeline.axis, {stageFor(port.value(), replaced(0))},
                        port.globalType().shape);
  }

  StageMap stagesOfArgument(Port port) {
    if (isEverywhere(port))
      return {};
    ScanSplitter::Bounds bounds = splitter.arguments.lookup_or(
        port.index, ScanSplitter::Bounds{0, port.globalType().shape[0]});
    StageMap stages{pipeline.axis};
    for (auto [begin, end] : llvm::zip(bounds, llvm::drop_begin(bounds))) {
      auto [home, isNew] = homes.try_emplace(
          {port.index, begin}, int(llvm::min_element(loads) - loads.begin()));
      loads[home->second] += isNew ? typeOf(port.value()).bytes() : 0;
      stages.parts.push_back({home->second, begin, end});
    }
    return stages;
  }

  FuncOp function;
  const ScanSplitter &splitter;
  Pipelining pipeline;
  DenseMap<Value, Root> roots;
  DenseMap<Root, int> homes;
  /// The bytes of each stage's arguments and results.
  std::vector<int64_t> loads;
  DenseMap<Value, Pull> pulls;
  /// The stage of the argument that an op helps to replace.
  DenseMap<Operation *, int> updates;
  /// The depths of the ops that have no segment.
  DenseMap<Operation *, int> depths;
  llvm::DenseSet<Operation *> demanded;
};

} // namespace

void placeOnStages(FuncOp function, const ScanSplitter &splitter) {
  StagePlacement(function, splitter).run();
}

} // namespace weft::ir
