// What the rules of several families of ops share.
//
// Each file in this folder holds one family. For each op it has the verifier,
// folds, derivative, factor rule, work on a shard (localize), batching rule and
// the code for one element, as far as the op has them.

#ifndef WEFT_DIALECT_OPS_RULES_H
#define WEFT_DIALECT_OPS_RULES_H

#include "weft/Dialect/Batcher.h"
#include "weft/Dialect/HaloExchange.h"
#include "weft/Dialect/Program.h"
#include "weft/Dialect/Scalars.h"
#include "weft/Support/Status.h"

namespace weft::ir {

LogicalResult expectShape(Operation *op, Value value,
                          const absl::StatusOr<Shape> &expected,
                          StringRef what = "result");

LogicalResult expectDims(Operation *op, ArrayRef<int64_t> dims, Value of);

LogicalResult expectCombiner(Operation *op, Combiner combiner);

/// For ops that only rearrange their operand.
mlir::OpFoldResult foldSplat(Attribute operand, mlir::RankedTensorType type);

/// For ops that change nothing if they keep their operand's type.
mlir::OpFoldResult foldUnchanged(Operation *op);

Dims inverseOf(ArrayRef<int64_t> order);

FactorRule::Dims pick(const FactorRule::Dims &all, ArrayRef<int64_t> dims);

/// The global index at which this device's shard of `dim` starts, in every
/// element of a tensor like `like`. Null if the dimension is whole.
Expr startOf(Builder &b, const Locality &where, const FactorRule::Dim &dim,
             Value like);

/// `dims`, moved past the new dimension.
Dims shifted(ArrayRef<int64_t> dims);

Dims prepend(int64_t first, ArrayRef<int64_t> rest);

/// Batches the op as it is, and lets `adjust` mend its attributes.
template <class Op, class Adjust>
Values adjusted(Batcher &b, Op op, Adjust adjust) {
  Values results = b.batchAll(op);
  adjust(results[0].template getDefiningOp<Op>());
  return results;
}

Value zeroFor(ElementBuilder &b, Value tensor);

} // namespace weft::ir

#endif // WEFT_DIALECT_OPS_RULES_H
