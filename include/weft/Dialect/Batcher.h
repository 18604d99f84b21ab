// What an op's rule for vmap works with.

#ifndef WEFT_DIALECT_BATCHER_H
#define WEFT_DIALECT_BATCHER_H

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

/// Builds the ops that do a body's work for `count` examples at once. The new
/// dimension always comes first.
class Batcher : public Builder {
public:
  Batcher(Operation *before, int64_t count) : Builder(before), count(count) {}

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

  /// For an op that treats a new first dimension like any other.
  Values batchAll(Operation *op);

  const int64_t count;
  DenseMap<Value, Value> batchedValues;
  mlir::IRMapping shared;
};

} // namespace weft::ir

#endif // WEFT_DIALECT_BATCHER_H
