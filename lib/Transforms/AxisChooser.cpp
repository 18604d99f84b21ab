#include "AxisChooser.h"

#include "llvm/ADT/SmallBitVector.h"

namespace weft::ir {

std::optional<AxisChooser> AxisChooser::analyze(FuncOp function) {
  AxisChooser chooser;
  for (Port port : Port::argumentsOf(function))
    if (port.get(attr::Batch))
      chooser.batchDims[port.value()] = 1;

  for (Operation &op : function.front().without_terminator()) {
    FactorRule &rule = chooser.rules[&op];
    if (auto shardable = dyn_cast<Shardable>(op)) {
      rule = shardable.factorRule();
    } else if (isa<ReshardOp>(op)) {
      rule = FactorRule::elementwise(shapeOf(op.getResult(0)), 1);
    } else {
      op.emitOpError("cannot be sharded").attachNote()
          << "help: run --weft-prepare first, or mark a function that is "
             "written for one device of the mesh as weft.partitioned";
      return std::nullopt;
    }

    llvm::SmallBitVector isBatch(rule.factors.size());
    for (auto [operand, dims] : llvm::zip(op.getOperands(), rule.operands))
      for (auto [d, dim] : llvm::enumerate(dims))
        if (!dim.empty() && (chooser.batchDims.lookup(operand) >> d & 1))
          isBatch.set(dim.front());
    for (auto [result, dims] : llvm::zip(op.getResults(), rule.results))
      for (auto [d, dim] : llvm::enumerate(dims))
        if (!dim.empty() && isBatch[dim.front()])
          chooser.batchDims[result] |= 1U << d;
  }
  return chooser;
}

FactorAxes AxisChooser::choose(Operation *op,
                               llvm::function_ref<Sharding(Value)> lies) const {
  std::vector<Preference> tensors;
  for (ValueRange values :
       {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (Value value : values)
      tensors.push_back(
          {lies(value), typeOf(value).bytes(), batchDims.lookup(value)});
  return chooseFactorAxes(ruleOf(op), tensors);
}

} // namespace weft::ir
