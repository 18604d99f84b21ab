#include "CollectivePacking.h"

namespace weft::ir {

static int64_t elementsBefore(Operation *op, StringRef name, Value value) {
  auto dim = op->getAttrOfType<mlir::IntegerAttr>(name);
  Shape shape = shapeOf(value);
  return dim ? Shape(shape.begin(), shape.begin() + dim.getInt()).elements()
             : 0;
}

BlockCollective::BlockCollective(Operation *op)
    : op(op), ranks(sizeOf(resolveIn(
                  op, op->getAttrOfType<AxesAttr>("axes").getValue()))),
      beforeSplit(elementsBefore(op, "split", op->getOperand(0))),
      beforeJoin(elementsBefore(op, "join", op->getResult(0))) {}

bool BlockCollective::isContiguous() const {
  return beforeSplit <= 1 && beforeJoin <= 1;
}

/// Sees `value` as [outer, inner, rest], and swaps the first two.
static Expr swapOuter(Expr value, int64_t outer, int64_t inner) {
  if (outer <= 1 || inner <= 1)
    return value;
  return value.reshape({outer, inner, value.shape().elements() / outer / inner})
      .transpose({1, 0, 2});
}

Expr BlockCollective::pack(Expr operand) const {
  int64_t blocks = beforeSplit ? ranks : 1;
  return swapOuter(operand, beforeSplit, ranks)
      .reshape({blocks, operand.shape().elements() / blocks});
}

Expr BlockCollective::run(Builder &b, Expr blocks) const {
  Shape from = blocks.shape(), to = from.with(0, beforeJoin ? ranks : 1);
  // An all-to-all splits one dimension, and joins another.
  bool doesBoth = beforeSplit && beforeJoin;
  Value operand = blocks.reshape(doesBoth ? Shape{ranks, 1, from[1]} : from);
  Operation *copy = b.clone(*op);
  copy->setOperand(0, operand);
  copy->getResult(0).setType(
      b.typeFor(blocks.dtype(), doesBoth ? Shape{1, ranks, from[1]} : to));
  if (beforeSplit)
    copy->setAttr("split", b.getI64IntegerAttr(0));
  if (beforeJoin)
    copy->setAttr("join", b.getI64IntegerAttr(doesBoth));
  return b(copy->getResult(0)).reshape(to);
}

Expr BlockCollective::unpack(Expr blocks) const {
  return swapOuter(blocks, ranks, beforeJoin)
      .reshape(shapeOf(op->getResult(0)));
}

} // namespace weft::ir
