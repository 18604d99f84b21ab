#include "Rules.h"

namespace weft::ir {

LogicalResult expectShape(Operation *op, Value value,
                          const absl::StatusOr<Shape> &expected,
                          StringRef what) {
  if (!expected.ok())
    return emitIfError(op, expected.status());
  if (shapeOf(value) == *expected)
    return success();
  return op->emitOpError("expected the ")
         << what << " to have shape " << toString(*expected) << ", but found "
         << toString(shapeOf(value));
}

LogicalResult expectDims(Operation *op, ArrayRef<int64_t> dims, Value of) {
  if (!llvm::is_sorted(dims))
    return op->emitOpError("expected dimensions in rising order");
  return emitIfError(op, checkDims(dims, shapeOf(of).rank()));
}

LogicalResult expectCombiner(Operation *op, Combiner combiner) {
  DType dtype = dtypeOf(op->getResult(0));
  bool arithmetic = combiner == Combiner::Sum || combiner == Combiner::Product;
  if ((combiner == Combiner::Replace && !isa<ScatterOp>(op)) ||
      (arithmetic && dtype == DType::Bool))
    return op->emitOpError("cannot combine ")
           << toString(dtype) << " with " << toString(combiner);
  return success();
}

mlir::OpFoldResult foldSplat(Attribute operand, mlir::RankedTensorType type) {
  auto splat = llvm::dyn_cast_if_present<mlir::SplatElementsAttr>(operand);
  return splat ? splat.resizeSplat(type) : mlir::OpFoldResult();
}

mlir::OpFoldResult foldUnchanged(Operation *op) {
  Value operand = op->getOperand(0);
  return operand.getType() == op->getResult(0).getType() ? operand
                                                         : mlir::OpFoldResult();
}

Dims inverseOf(ArrayRef<int64_t> order) {
  Dims inverse(order.size());
  for (auto [position, source] : llvm::enumerate(order))
    inverse[source] = int64_t(position);
  return inverse;
}

FactorRule::Dims pick(const FactorRule::Dims &all, ArrayRef<int64_t> dims) {
  FactorRule::Dims picked;
  for (int64_t d : dims)
    picked.push_back(all[d]);
  return picked;
}

Expr startOf(Builder &b, const Locality &where, const FactorRule::Dim &dim,
             Value like) {
  const Axes &axes = where.axes[dim.front()];
  if (axes.empty())
    return {};
  int64_t size = shardSize(where.rule.factors[dim.front()].size, axes);
  return b.shardStart(where.mesh, axes, size)
      .to(dtypeOf(like))
      .broadcast(shapeOf(like));
}

Dims shifted(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [](int64_t d) { return d + 1; });
}

Dims prepend(int64_t first, ArrayRef<int64_t> rest) {
  Dims all = {first};
  all.append(rest.begin(), rest.end());
  return all;
}

Value zeroFor(ElementBuilder &b, Value tensor) {
  return number(b, computeType(b.getContext(), dtypeOf(tensor)), 0);
}

} // namespace weft::ir
