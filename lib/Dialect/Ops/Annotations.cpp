// Ops that return their operand, and tell the passes something about it.

#include "Rules.h"
#include "weft/Dialect/Backward.h"

namespace weft::ir {

void GradInputOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return b.incoming(*this); });
}

void NameOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return b.incoming(*this); });
}

void TapOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return b.incoming(*this); });
}

void ConstraintOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).apply<ConstraintOp>(getShardingAttr());
  });
}

Values ConstraintOp::batch(Batcher &b) {
  PartitionSpec spec = getSharding();
  spec.dims.insert(spec.dims.begin(), b.axes);
  return adjusted(b, *this, [&](ConstraintOp op) {
    op.setShardingAttr(b.getAttr<ShardingAttr>(spec));
  });
}

LogicalResult PinOp::verify() {
  if (getDim() != -1 && failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return emitIfError(*this, resolve(getAxes(), meshOf(*this)).status());
}

/// The cotangent of a replicated value may be a sum that its user wants
/// scattered.
void PinOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  b.add(getOperand(),
        [&] { return getDim() < 0 ? d : d.apply<PinOp>(getAxes(), getDim()); });
}

Values PinOp::batch(Batcher &b) {
  return adjusted(b, *this,
                  [&](PinOp op) { op.setDim(getDim() + (getDim() >= 0)); });
}

void ShardLikeOp::backward(Backward &b) {
  b.add(getOperand(),
        [&] { return b.incoming(*this).apply<ShardLikeOp>(getModel()); });
}

} // namespace weft::ir
