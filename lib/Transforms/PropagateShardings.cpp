// Spreads shardings from the annotations to every value. A sharding only ever
// gains axes, so the sweeps end. What they find is advice: whatever it is,
// --weft-insert-reshards makes the program right.

#include "AxisChooser.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_PROPAGATESHARDINGS
#include "weft/Transforms/Passes.h.inc"

/// Gives each use of a value that is free to make its own copy, so that users
/// do not pass shardings to each other through it.
static void cloneFreeValues(mlir::Block &block) {
  for (Operation *user = &block.back(); user; user = user->getPrevNode()) {
    for (mlir::Region &region : user->getRegions())
      cloneFreeValues(region.front());
    for (mlir::OpOperand &operand : user->getOpOperands()) {
      Operation *source = operand.get().getDefiningOp();
      bool isModel = isa<ShardLikeOp>(user) && operand.getOperandNumber() == 1;
      if (!isModel &&
          llvm::isa_and_present<ConstantOp, IotaOp, BroadcastOp>(source))
        operand.set(mlir::OpBuilder(user).clone(*source)->getResult(0));
    }
  }
}

namespace {

class Propagation {
public:
  Propagation(FuncOp function, const AxisChooser &chooser)
      : function(function), chooser(chooser) {
    for (Port port : Port::argumentsOf(function)) {
      shardings[port.value()] = port.sharding();
      if (port.get(attr::Sharding))
        fixed.insert(port.value());
    }
    list(function.front());
    for (ConstraintOp op : allOps<ConstraintOp>(function)) {
      shardings[op] = resolveIn(op, op.getSharding(), shapeOf(op).rank());
      fixed.insert(op);
    }
  }

  /// Weak evidence waits until the strong has spread: a sharded bias should not
  /// decide how the activations that it is added to lie.
  void run() {
    for (bool weak : {false, true})
      do {
        changed = false;
        for (Operation *op : order)
          visit(op, weak);
        for (Operation *op : llvm::reverse(order))
          visit(op, weak);
      } while (changed);
  }

  void record() {
    for (ShardLikeOp op : allOps<ShardLikeOp>(function))
      shardings[op] = shardings[op.getModel()];
    for (Operation *op : order)
      setShardings(op, llvm::map_to_vector(op->getResults(), [&](Value v) {
                     return shardings[v];
                   }));
    editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
      std::optional<unsigned> like = port.getIndex(attr::Like);
      Value model = like ? function.getArgument(*like) : port.value();
      if (!port.get(attr::Sharding))
        attributes.set(attr::Sharding, toAttribute(function, shardings[model]));
    });
  }

private:
  /// An op with regions is visited on both sides of them.
  void list(mlir::Block &block) {
    for (Operation &op : block) {
      if (!isa<YieldOp>(op))
        order.push_back(&op);
      for (Value result : op.getResults())
        shardings[result] = shardingOf(result).reduced();
      for (mlir::Region &region : op.getRegions()) {
        for (Value argument : region.getArguments())
          shardings[argument] = Sharding::replicated(shapeOf(argument).rank());
        list(region.front());
        order.push_back(&op);
      }
    }
  }

  void offer(Value value, const Sharding &wish) {
    if (!fixed.contains(value))
      changed |= extend(shardings[value], wish);
  }

  void tie(Value follower, Value leader, bool bothWays) {
    offer(follower, withRank(shardings[leader], shapeOf(follower).rank()));
    if (bothWays)
      tie(leader, follower, false);
  }

  void visit(Operation *op, bool weak) {
    if (op == &function.front().back()) {
      for (Port port : Port::resultsOf(function)) {
        if (port.get(attr::Sharding))
          offer(port.value(), port.sharding());
        else if (std::optional<unsigned> like = port.getIndex(attr::Like))
          tie(port.value(), function.getArgument(*like), true);
      }
      return;
    }
    if (auto flows = dyn_cast<Flows>(op)) {
      for (const Edge &edge : flows.edges())
        for (mlir::OpOperand *source : edge.sources)
          for (Value target : edge.targets)
            tie(target, source->get(), true);
      return;
    }
    if (auto like = dyn_cast<ShardLikeOp>(op)) {
      tie(like, like.getModel(), weak);
      tie(like.getOperand(), like, weak);
      return;
    }
    if (isa<ConstraintOp>(op))
      return tie(op->getOperand(0), op->getResult(0), false);

    // A gradient hears of its parameter before its own operands have a say.
    for (Operation *user : op->getUsers())
      if (auto like = dyn_cast<ShardLikeOp>(user);
          like && like.getOperand().getDefiningOp() == op)
        tie(like.getOperand(), like.getModel(), false);

    const FactorRule &rule = chooser.ruleOf(op);
    bool backwardOnly = !weak && isa<BroadcastOp>(op);
    FactorAxes axes = chooser.choose(op, [&](Value value) {
      return backwardOnly && value == op->getOperand(0)
                 ? Sharding::replicated(shapeOf(value).rank())
                 : shardings[value];
    });
    for (auto [i, operand] : llvm::enumerate(op->getOperands()))
      offer(operand, operandSharding(rule, int(i), axes));
    for (auto [i, result] : llvm::enumerate(op->getResults()))
      offer(result, resultSharding(rule, int(i), axes).reduced());
  }

  FuncOp function;
  const AxisChooser &chooser;
  DenseMap<Value, Sharding> shardings;
  llvm::DenseSet<Value> fixed;
  std::vector<Operation *> order;
  bool changed = false;
};

class PropagateShardings
    : public ProgramPass<impl::PropagateShardingsBase<PropagateShardings>> {
  LogicalResult runOn(FuncOp function) override {
    if (function->hasAttr(attr::Partitioned) ||
        meshOf(function).deviceCount() == 1)
      return success();
    cloneFreeValues(function.front());
    eraseUnusedOps(function.front());
    std::optional<AxisChooser> chooser = AxisChooser::analyze(function);
    if (!chooser)
      return failure();
    Propagation propagation(function, *chooser);
    propagation.run();
    propagation.record();
    return success();
  }
};

} // namespace
} // namespace weft::ir
