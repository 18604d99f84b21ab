#include "AxisChooser.h"

#include "llvm/ADT/SmallBitVector.h"

namespace weft::ir {

std::optional<AxisChooser> AxisChooser::analyze(FuncOp function) {
  AxisChooser chooser;
  for (Port port : Port::argumentsOf(function))
    if (port.get(attr::Batch))
      chooser.batchDims[port.value()] = 1;
  if (failed(chooser.analyze(function.front())))
    return std::nullopt;
  return chooser;
}

LogicalResult AxisChooser::analyze(mlir::Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (auto flows = dyn_cast<Flows>(op)) {
      // The second round sees what the first brought to the carries.
      followEdges(flows);
      for (bool again = true; again; again = followEdges(flows))
        for (mlir::Region &region : op.getRegions())
          if (failed(analyze(region.front())))
            return failure();
    } else if (auto shardable = dyn_cast<Shardable>(op)) {
      followRule(&op, rules[&op] = shardable.factorRule());
    } else if (isa<ReshardOp>(op)) {
      followRule(&op, rules[&op] = FactorRule::elementwise(shapeOf(op.getResult(0)), 1));
    } else {
      op.emitOpError("cannot be sharded").attachNote()
          << "help: run --weft-prepare first, or mark a function that is "
             "written for one device of the mesh as weft.partitioned";
      return failure();
    }
  }
  return success();
}

void AxisChooser::followRule(Operation *op, const FactorRule &rule) {
  llvm::SmallBitVector isBatch(rule.factors.size());
  for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands))
    for (auto [d, dim] : llvm::enumerate(dims))
      if (!dim.empty() && (batchDims.lookup(operand) >> d & 1))
        isBatch.set(dim.front());
  for (auto [result, dims] : llvm::zip(op->getResults(), rule.results))
    for (auto [d, dim] : llvm::enumerate(dims))
      if (!dim.empty() && isBatch[dim.front()])
        batchDims[result] |= 1U << d;
}

bool AxisChooser::followEdges(Flows op) {
  bool reachedArgument = false;
  for (const Edge &edge : op.edges())
    for (mlir::OpOperand *source : edge.sources)
      for (Value target : edge.targets) {
        int growth = shapeOf(target).rank() - shapeOf(source->get()).rank();
        uint32_t dims = batchDims.lookup(source->get()) << (growth > 0) >> (growth < 0);
        reachedArgument |= isa<mlir::BlockArgument>(target) && (dims & ~batchDims[target]) != 0;
        batchDims[target] |= dims;
      }
  return reachedArgument;
}

FactorAxes AxisChooser::choose(Operation *op, llvm::function_ref<Sharding(Value)> lies) const {
  std::vector<Preference> tensors;
  for (ValueRange values : {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (Value value : values)
      tensors.push_back({lies(value), typeOf(value).bytes(), batchDims.lookup(value)});
  return chooseFactorAxes(ruleOf(op), tensors);
}

} // namespace weft::ir
