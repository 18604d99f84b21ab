// What an op's rule for vmap works with.

#ifndef WEFT_DIALECT_BATCHER_H
#define WEFT_DIALECT_BATCHER_H

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

/// Builds the ops that do a body's work for `count` examples at once. The new
/// dimension always comes first.
class Batcher : public Builder {
public:
  Batcher(Operation *before, int64_t count, AxisNames axes = {})
      : Builder(before), count(count), axes(std::move(axes)) {}

  bool isBatched(Value value) const { return batchedValues.contains(value); }
  /// The value for every example; one that they share is broadcast.
  Expr batched(Value value);
  /// The value as it is, batched or shared.
  Expr asIs(Value value) {
    return (*this)(isBatched(value) ? batchedValues.at(value)
                                    : shared.lookupOrDefault(value));
  }
  mlir::RankedTensorType batchedType(Value value) const {
    return stacked(value.getType(), count);
  }

  Shape batchedShape(Value value) const {
    return splice(shapeOf(value), 0, 0, count);
  }
  /// A value that has no dimension of examples yet, for each of them.
  Expr repeated(Expr value) const;

  /// Gives each device its part of the dimension `dim`, and the reverse.
  Expr scatter(Expr whole, int64_t dim);
  Expr join(Expr parts, int64_t dim);

  /// For an op that treats a new first dimension like any other.
  Values batchAll(Operation *op);

  const int64_t count;
  /// If the examples are devices, the axis that they lie along.
  const AxisNames axes;
  DenseMap<Value, Value> batchedValues;
  mlir::IRMapping shared;
};

} // namespace weft::ir

#endif // WEFT_DIALECT_BATCHER_H
