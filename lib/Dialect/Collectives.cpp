// What a collective means once the devices along its axis are the first
// dimension of a global tensor. Partitioning turns each back into that
// collective.

#include "weft/Dialect/Batcher.h"

namespace weft::ir {

Expr Batcher::scatter(Expr whole, int64_t dim) {
  Shape shape = whole.shape();
  return whole.reshape(splice(shape, dim, 1, {count, shape[dim] / count}))
      .move(dim, 0)
      .apply<PinOp>(axes, 0);
}

Expr Batcher::join(Expr parts, int64_t dim) {
  Expr moved = parts.move(0, dim);
  return moved.reshape(
      splice(moved.shape(), dim, 2, {count * moved.shape()[dim + 1]}));
}

/// For a collective over another axis.
static Values passThrough(Batcher &b, Operation *op) {
  Values results = b.batchAll(op);
  for (StringRef name : {"split", "join"})
    if (auto dim = op->getAttrOfType<mlir::IntegerAttr>(name))
      results[0].getDefiningOp()->setAttr(
          name, b.getI64IntegerAttr(dim.getInt() + 1));
  return results;
}

Values AxisIndexOp::batch(Batcher &b) {
  return {b.iota(DType::I32, {b.count}, 0).apply<PinOp>(b.axes, 0)};
}

Values AllReduceOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  return {b.batched(getOperand()).reduce(getCombiner(), 0)};
}

Values AllGatherOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  return {b.join(b.batched(getOperand()).apply<PinOp>(b.axes, -1), getJoin())};
}

Values ReduceScatterOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  return {
      b.scatter(b.batched(getOperand()).reduce(getCombiner(), 0), getSplit())};
}

Values AllToAllOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  Expr sent = b.batched(getOperand()).apply<PinOp>(b.axes, 0);
  // From [receiver, sender, ...].
  Expr received = b.scatter(sent, getSplit() + 1).move(1, getJoin() + 1);
  return {received.reshape(b.batchedShape(*this))};
}

Values PermuteOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  Expr sent = b.batched(getOperand()).apply<PinOp>(b.axes, 0);
  std::optional sources = getSources();
  return {sources ? sent.apply<ReorderOp>(0, *sources) : sent};
}

} // namespace weft::ir
