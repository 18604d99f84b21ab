// The collectives. Their batching rules say what each means once the devices
// along its axis are the first dimension of a global tensor. Partitioning turns
// that back into the collective.

#include "Rules.h"

namespace weft::ir {

LogicalResult AxisIndexOp::verify() {
  return emitIfError(*this, resolve(getAxes(), meshOf(*this)).status());
}

Values AxisIndexOp::batch(Batcher &b) {
  return {b.iota(DType::I32, {b.count}, 0).apply<PinOp>(b.axes, 0)};
}

/// Any device knows its position without reading memory.
Work AxisIndexOp::work() { return {}; }

static absl::StatusOr<Shape> inferCollective(Operation *op,
                                             const AxisNames &names,
                                             std::optional<int64_t> split,
                                             std::optional<int64_t> join) {
  WEFT_ASSIGN_OR_RETURN(Axes axes, resolve(names, meshOf(op)));
  Shape shape = shapeOf(op->getOperand(0));
  if (split) {
    WEFT_RETURN_IF_ERROR(checkDims(*split, shape.rank()));
    if (shape[*split] % sizeOf(axes) != 0)
      return invalidArgument("cannot split ", shape[*split], " elements ",
                             sizeOf(axes), " ways");
    shape = shape.with(*split, shape[*split] / sizeOf(axes));
  }
  if (join) {
    WEFT_RETURN_IF_ERROR(checkDims(*join, shape.rank()));
    shape = shape.with(*join, int64_t(llvm::SaturatingMultiply<uint64_t>(
                                          shape[*join], sizeOf(axes)) &
                                      INT64_MAX));
  }
  return shape;
}

LogicalResult AllGatherOp::verify() {
  return expectShape(*this, *this,
                     inferCollective(*this, getAxes(), {}, getJoin()));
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

Values AllGatherOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  return {b.join(b.batched(getOperand()).apply<PinOp>(b.axes, -1), getJoin())};
}

LogicalResult AllReduceOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())))
    return failure();
  return expectShape(*this, *this, inferCollective(*this, getAxes(), {}, {}));
}

Values AllReduceOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  return {b.batched(getOperand()).reduce(getCombiner(), 0)};
}

LogicalResult ReduceScatterOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())))
    return failure();
  return expectShape(*this, *this,
                     inferCollective(*this, getAxes(), getSplit(), {}));
}

Values ReduceScatterOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  return {
      b.scatter(b.batched(getOperand()).reduce(getCombiner(), 0), getSplit())};
}

LogicalResult AllToAllOp::verify() {
  return expectShape(*this, *this,
                     inferCollective(*this, getAxes(), getSplit(), getJoin()));
}

Values AllToAllOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  Expr sent = b.batched(getOperand()).apply<PinOp>(b.axes, 0);
  // From [receiver, sender, ...].
  Expr received = b.scatter(sent, getSplit() + 1).move(1, getJoin() + 1);
  return {received.reshape(b.batchedShape(*this))};
}

LogicalResult PermuteOp::verify() {
  for (const AxisNames &axes : {getAxes(), getTarget()})
    if (failed(expectShape(*this, *this, inferCollective(*this, axes, {}, {}))))
      return failure();
  if (sortedByStride(resolveIn(*this, getAxes())) !=
      sortedByStride(resolveIn(*this, getTarget())))
    return emitOpError("expected two orders of the same axes");
  int64_t ways = sizeOf(resolveIn(*this, getAxes()));
  if (std::optional sources = getSources();
      sources && (std::ssize(*sources) != ways ||
                  llvm::any_of(*sources, [&](int64_t source) {
                    return source < 0 || source >= ways;
                  })))
    return emitOpError("expected a source below ")
           << ways << " for each position";
  return success();
}

Values PermuteOp::batch(Batcher &b) {
  if (getAxes() != b.axes)
    return passThrough(b, *this);
  Expr sent = b.batched(getOperand()).apply<PinOp>(b.axes, 0);
  std::optional sources = getSources();
  return {sources ? sent.apply<ReorderOp>(0, *sources) : sent};
}

} // namespace weft::ir
