#include "weft/Dialect/OpFacts.h"

namespace weft::ir {

double bytesUsedBy(Operation *op) {
  double bytes = 0;
  for (ValueRange values :
       {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (Value value : values)
      bytes += double(typeOf(value).bytes());
  return bytes;
}

/// The largest product decides the rate of all. A branch counts in full.
static void addProducts(Operation *op, double times, Work &total) {
  for (mlir::Region &region : op->getRegions())
    for (Operation &inner : region.front()) {
      auto costed = dyn_cast<Costed>(inner);
      if (auto scan = dyn_cast<ScanOp>(inner); !costed) {
        addProducts(&inner, times * double(scan ? scan.getLength() : 1), total);
        continue;
      }
      Work own = costed.work();
      double flops = total.flops + times * own.flops;
      if (times * own.flops > total.flops)
        total = own;
      total.flops = flops;
    }
}

Work workOfBody(Operation *op) {
  Work total;
  addProducts(op, 1, total);
  total.bytes = bytesUsedBy(op);
  return total;
}

double instructionsIn(Operation *op) {
  // A 16-bit float is computed in f32, rounded and widened again.
  constexpr int Rounding = 3;
  double total = 0;
  op->walk([&](Pointwise inner) {
    TensorType type = typeOf(inner->getResult(0));
    bool rounds =
        isFloat(type.dtype) && byteWidth(type.dtype) < 4 && !inner.keepsBits();
    total += double(type.shape.elements()) * (inner.cost() + rounds * Rounding);
  });
  return total;
}

bool isHeavy(Operation *op) {
  auto costed = dyn_cast<Costed>(op);
  return costed ? costed.isHeavy() : isControlFlow(op);
}

SumOrder sumOrderOf(Operation *op) {
  if (auto costed = dyn_cast<Costed>(op))
    return costed.sumOrder();
  auto collective = dyn_cast<Collective>(op);
  return collective && (collective.kind() == CollectiveKind::AllReduce ||
                        collective.kind() == CollectiveKind::ReduceScatter)
             ? SumOrder::Open
             : SumOrder::None;
}

bool isLinearIn(mlir::OpOperand &operand) {
  auto shardable = dyn_cast<Shardable>(operand.getOwner());
  return shardable && shardable.isLinearIn(operand.getOperandNumber());
}

bool keepsPartialSums(Operation *op) {
  return op->hasTrait<trait::KeepsPartialSums>() &&
         llvm::all_of(op->getOpOperands(), isLinearIn);
}

bool canRunOnParts(Operation *op, const FactorRule &rule, int factor) {
  if (factor < 0 || rule.factors[factor].kind == FactorRule::Kind::Whole ||
      rule.factors[factor].kind == FactorRule::Kind::Shifted)
    return false;
  auto shardable = dyn_cast<Shardable>(op);
  return !shardable || !shardable.needsOffset(rule, factor);
}

} // namespace weft::ir
