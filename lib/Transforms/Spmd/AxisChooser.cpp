#include "AxisChooser.h"

#include "ProgramPass.h"

namespace weft::ir {

std::optional<AxisChooser> AxisChooser::analyze(FuncOp function) {
  AxisChooser chooser(function);
  mlir::WalkResult walk =
      walkProgram(function, [&](Operation *op) -> mlir::WalkResult {
        if (auto shardable = dyn_cast<Shardable>(op)) {
          chooser.rules[op] = {shardable.factorRule()};
          if (std::optional second = shardable.secondRule())
            chooser.rules[op].push_back(*std::move(second));
        } else if (isa<ReshardOp>(op)) {
          chooser.rules[op] = {
              FactorRule::elementwise(shapeOf(op->getResult(0)), 1)};
        } else if (!isa<DataFlowOpInterface>(op) &&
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

int64_t localBytes(Value value, const Sharding &sharding) {
  return TensorType{dtypeOf(value), sharding.localShape(shapeOf(value))}
      .bytes();
}

ShardingStrategy AxisChooser::choose(Operation *op, ShardingOf shardingOf,
                                     bool rescue) const {
  SmallVector<ShardingStrategy, 2> all = options(op, shardingOf, rescue);
  if (all.size() == 1)
    return std::move(all[0]);
  return std::move(
      *std::ranges::min_element(all, {}, [&](const ShardingStrategy &split) {
        return std::max(localBytes(op->getOperand(0), split.operand(0)),
                        localBytes(op->getResult(0), split.result(0)));
      }));
}

SmallVector<ShardingStrategy, 2>
AxisChooser::options(Operation *op, ShardingOf shardingOf, bool rescue) const {
  std::vector<Preference> tensors;
  for (ValueRange values :
       {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (Value value : values)
      tensors.push_back(
          {shardingOf(value), typeOf(value).bytes(), batch.of(value)});
  SmallVector<ShardingStrategy, 2> all;
  for (const FactorRule &rule : rules.find(op)->second)
    all.push_back({&rule, chooseFactorAxes(rule, tensors, rescue)});
  return all;
}

} // namespace weft::ir
