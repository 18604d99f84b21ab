// Chooses how each op runs, and moves its operands and results to fit:
//
//   %y = weft.dot %x, %w        %x: [data, -]    %w: [data, tensor]
//
// becomes
//
//   %v = weft.reshard %w        [-, tensor]
//   %y = weft.dot %x, %v        [data, tensor]

#include "AxisChooser.h"
#include "ProgramPass.h"
#include "weft/Dialect/Builder.h"

namespace weft::ir {

#define GEN_PASS_DEF_INSERTRESHARDS
#include "weft/Transforms/Passes.h.inc"

namespace {

class Resharding {
public:
  Resharding(FuncOp function, AxisChooser chooser)
      : function(function), chooser(std::move(chooser)) {}

  void run(mlir::Block &block) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (passPartialSums(op))
        continue;
      for (mlir::OpOperand &operand : op->getOpOperands())
        settle(operand.get());
      if (op == &function.front().back()) {
        for (Port port : Port::resultsOf(function))
          op->setOperand(port.index, obtain(port.value(), port.sharding(), op));
      } else if (isa<ConstraintOp, ShardLikeOp, ReshardOp>(op)) {
        op->getResult(0).replaceAllUsesWith(
            obtain(op->getOperand(0), targetOf(op), op));
      } else if (auto flows = dyn_cast<Flows>(op)) {
        fitEdges(flows);
      } else if (!isa<YieldOp>(op)) {
        fit(op);
      }
    }
  }

private:
  static Sharding targetOf(Operation *op) {
    if (auto constraint = dyn_cast<ConstraintOp>(op))
      return resolveIn(op, constraint.getSharding(),
                       shapeOf(constraint).rank());
    return shardingOf(op->getResult(0)).reduced();
  }

  void fit(Operation *op) {
    const FactorRule &rule = chooser.ruleOf(op);
    FactorAxes axes = chooser.choose(op, shardingOf);
    for (mlir::OpOperand &operand : op->getOpOperands())
      operand.set(obtain(
          operand.get(),
          operandSharding(rule, int(operand.getOperandNumber()), axes), op));

    SmallVector<Sharding> natural;
    for (mlir::OpResult result : op->getResults()) {
      unsettled[result] = shardingOf(result).reduced();
      natural.push_back(
          resultSharding(rule, int(result.getResultNumber()), axes));
    }
    setShardings(op, natural);
  }

  /// A stack that is scanned over, or made by a scan, is whole along its first
  /// dimension.
  void fitEdges(Flows op) {
    SmallVector<Sharding> natural;
    for (Value result : op->getResults())
      natural.push_back(unsettled[result] = shardingOf(result).reduced());
    SmallVector<Edge> edges = op.edges();
    for (const Edge &edge : edges) {
      int rank = shapeOf(edge.sources[0]->get()).rank();
      if (auto stack = dyn_cast<mlir::OpResult>(edge.targets[0]);
          stack && shapeOf(stack).rank() > rank)
        natural[stack.getResultNumber()].dims[0].clear();
    }
    setShardings(op, natural);

    auto fitSources = [&](bool yields) {
      for (const Edge &edge : edges)
        for (mlir::OpOperand *source : edge.sources)
          if (Operation *user = source->getOwner();
              isa<YieldOp>(user) == yields)
            source->set(obtain(source->get(),
                               withRank(shardingOf(edge.targets[0]),
                                        shapeOf(source->get()).rank()),
                               user));
    };
    fitSources(false);
    for (mlir::Region &region : op->getRegions())
      run(region.front());
    fitSources(true);
  }

  /// Runs a linear op on partial sums, if they all lie alike.
  bool passPartialSums(Operation *op) {
    auto shardable = dyn_cast<Shardable>(op);
    if (!shardable || !shardable.isLinear())
      return false;
    Sharding first = shardingOf(op->getOperand(0));
    if (first.partial.empty() || first.combiner != Combiner::Sum ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return operand.hasOneUse() &&
                 operand.getParentBlock() == op->getBlock() &&
                 shardingOf(operand) == first;
        }))
      return false;

    Value result = op->getResult(0);
    const FactorRule &rule = chooser.ruleOf(op);
    FactorAxes axes = chooser.choose(op, [&](Value value) {
      return value == result ? Sharding::replicated(shapeOf(result).rank())
                             : first;
    });
    if (operandSharding(rule, 0, axes) != first.reduced())
      return false;
    Sharding natural = resultSharding(rule, 0, axes);
    natural.partial = sortedByStride(concat(natural.partial, first.partial));
    unsettled[result] = shardingOf(result).reduced();
    setShardings(op, natural);
    return true;
  }

  /// Moves a result to where propagation wanted it. That happens right after
  /// its op, so that a large partial value does not linger.
  void settle(Value value) {
    auto entry = unsettled.find(value);
    if (entry == unsettled.end())
      return;
    Sharding target = std::move(entry->second), natural = shardingOf(value);
    unsettled.erase(entry);
    if (natural == target)
      return;
    auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
    Operation *next = value.getDefiningOp()->getNextNode();
    // The policy for sums is about the gradients of weights.
    auto scope = dyn_cast<mlir::NameLoc>(value.getLoc());
    bool isGradientSum = !natural.partial.empty() &&
                         chooser.batch.of(value) == 0 && scope &&
                         scope.getName() == BackwardScope;
    DType wire = isGradientSum && reductionTypeOf(function)
                     ? sumTypeOf(function, typeOf(value))
                     : dtypeOf(value);
    Value moved = convert(reshard(convert(value, wire, next), target, next),
                          dtypeOf(value), next);
    for (mlir::OpOperand *use : uses)
      use->set(moved);
    copies[moved].push_back(value);
  }

  static Value convert(Value value, DType dtype, Operation *before) {
    Builder b(value.getLoc(), mlir::OpBuilder(before));
    Value cast = b(value).to(dtype);
    if (cast != value)
      setShardings(cast.getDefiningOp(), shardingOf(value));
    return cast;
  }

  Value obtain(Value value, const Sharding &sharding, Operation *user) {
    if (shardingOf(value) == sharding)
      return value;
    for (Value copy : copies[value])
      if (shardingOf(copy) == sharding &&
          copy.getParentBlock()->findAncestorOpInBlock(*user))
        return copy;
    Value copy = reshard(value, sharding, user);
    if (!isWeight(value))
      copies[value].push_back(copy);
    return copy;
  }

  Value reshard(Value value, const Sharding &sharding, Operation *before) {
    Builder b(before);
    if (Operation *source = value.getDefiningOp();
        source == before->getPrevNode() && source)
      b.setLoc(source->getLoc());
    Value copy = b.make<ReshardOp>(value);
    setShardings(copy.getDefiningOp(), sharding);
    chooser.batch.inherit(copy, value);
    return copy;
  }

  /// An argument other than the batch, perhaps cast or rearranged.
  bool isWeight(Value value) const {
    Operation *op = value.getDefiningOp();
    while (op && op->getNumOperands() == 1)
      op = op->getOperand(0).getDefiningOp();
    return (!op || isa<BarrierOp>(op)) && chooser.batch.of(value) == 0;
  }

  FuncOp function;
  AxisChooser chooser;
  /// Results that lie as their op left them, and where they should go.
  DenseMap<Value, Sharding> unsettled;
  DenseMap<Value, SmallVector<Value, 1>> copies;
};

class InsertReshards
    : public ProgramPass<impl::InsertReshardsBase<InsertReshards>> {
  LogicalResult runOn(FuncOp function) override {
    if (function->hasAttr(attr::Partitioned))
      return success();
    std::optional<AxisChooser> chooser = AxisChooser::analyze(function);
    if (!chooser)
      return failure();
    Resharding(function, *std::move(chooser)).run(function.front());
    eraseUnusedOps(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
