#include "AxisChooser.h"

namespace weft::ir {

std::optional<AxisChooser> AxisChooser::analyze(FuncOp function) {
  AxisChooser chooser(function);
  mlir::WalkResult walk = function.getBody().walk<mlir::WalkOrder::PreOrder>(
      [&](Operation *op) -> mlir::WalkResult {
        if (auto shardable = dyn_cast<Shardable>(op)) {
          chooser.rules[op] = shardable.factorRule();
        } else if (isa<ReshardOp>(op)) {
          chooser.rules[op] =
              FactorRule::elementwise(shapeOf(op->getResult(0)), 1);
        } else if (!isa<Flows>(op) &&
                   !op->hasTrait<mlir::OpTrait::IsTerminator>()) {
          op->emitOpError("cannot be sharded").attachNote()
              << "help: run --weft-prepare first, or mark a function that is "
                 "written for one device of the mesh as weft.partitioned";
          return failure();
        }
        return success();
      });
  return walk.wasInterrupted() ? std::nullopt
                               : std::optional(std::move(chooser));
}

FactorAxes AxisChooser::choose(Operation *op,
                               llvm::function_ref<Sharding(Value)> lies) const {
  std::vector<Preference> tensors;
  for (ValueRange values :
       {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (Value value : values)
      tensors.push_back({lies(value), typeOf(value).bytes(), batch.of(value)});
  return chooseFactorAxes(ruleOf(op), tensors);
}

} // namespace weft::ir
