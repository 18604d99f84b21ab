#include "weft/Dialect/Batcher.h"

#include "Ops/Rules.h"

namespace weft::ir {

Expr Batcher::repeated(Expr value) const {
  return value.broadcast(batchedShape(value),
                         shifted(otherDims(value.shape().rank(), {})));
}

Expr Batcher::batched(Value value) {
  return isBatched(value) ? asIs(value) : repeated(asIs(value));
}

Values Batcher::batchAll(Operation *op) {
  Values operands = llvm::map_to_vector(
      op->getOperands(), [&](Value v) -> Value { return batched(v); });
  Operation *copy = clone(*op);
  copy->setOperands(operands);
  for (Value result : copy->getResults())
    result.setType(batchedType(result));
  return copy->getResults();
}

Values batchElementwise(Batcher &b, Operation *op) { return b.batchAll(op); }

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

} // namespace weft::ir
