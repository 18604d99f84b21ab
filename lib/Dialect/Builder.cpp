#include "weft/Dialect/Builder.h"

namespace weft::ir {

Expr Builder::constant(const TensorType &type, double value) {
  return make<ConstantOp>(splatOf(toMLIR(getContext(), type), value));
}

Expr Builder::identity(const TensorType &type, Combiner combiner) {
  return make<ConstantOp>(identityOf(toMLIR(getContext(), type), combiner));
}

Expr Builder::iota(DType dtype, const Shape &shape, int64_t dim) {
  return make<IotaOp>(typeFor(dtype, shape), dim);
}

Expr Builder::indices(ArrayRef<int64_t> values) {
  return make<ConstantOp>(
      getI32TensorAttr(llvm::to_vector_of<int32_t>(values)));
}

Expr Builder::dot(const DotLabels &labels, Value lhs, Value rhs) {
  Shape shape = *inferDot(labels, shapeOf(lhs), shapeOf(rhs));
  return make<DotOp>(typeFor(accumulatorOf(dtypeOf(lhs)), shape), labels.str(),
                     lhs, rhs);
}

Expr Builder::linearIndex(const Shape &shape) {
  if (shape.rank() == 0)
    return constant({DType::I64, shape}, 0);
  Expr index = iota(DType::I64, shape, 0);
  for (int d = 1; d < shape.rank(); ++d) {
    index = index * double(shape[d]);
    index = index + iota(DType::I64, shape, d);
  }
  return index;
}

Expr Builder::shardStart(const Mesh &mesh, const Axes &axes, int64_t size) {
  return make<AxisIndexOp>(typeFor(DType::I32, {}), describe(axes, mesh)) *
         double(size);
}

Expr Expr::filled(double value) const {
  return builder->constant(typeOf(*this), value);
}

Expr Expr::compare(Predicate predicate, Value other) const {
  return builder->make<CompareOp>(predicate, Value(*this), other);
}

Expr Expr::combine(Combiner combiner, Value other) const {
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return combiner == Combiner::Sum ? apply<AddOp>(other)
                                     : apply<MulOp>(other);
  return combiner == Combiner::Max ? apply<MaxOp>(other) : apply<MinOp>(other);
}

Expr Expr::select(Value onTrue, Value onFalse) const {
  return apply<SelectOp>(onTrue, onFalse);
}

Expr Expr::to(DType target) const {
  if (target == dtype())
    return *this;
  return builder->make<ConvertOp>(builder->typeFor(target, shape()), *this);
}

Expr Expr::reshape(const Shape &target) const {
  if (target == shape())
    return *this;
  return builder->make<ReshapeOp>(builder->typeFor(dtype(), target),
                                  Value(*this));
}

Expr Expr::broadcast(const Shape &target, ArrayRef<int64_t> dims) const {
  if (target == shape())
    return *this;
  return builder->make<BroadcastOp>(builder->typeFor(dtype(), target), *this,
                                    dims);
}

Expr Expr::transpose(ArrayRef<int64_t> dims) const {
  if (llvm::is_sorted(dims))
    return *this;
  return builder->make<TransposeOp>(
      builder->typeFor(dtype(), pick(shape(), dims)), *this, dims);
}

Expr Expr::move(int64_t from, int64_t to) const {
  Dims order = otherDims(shape().rank(), from);
  order.insert(order.begin() + to, from);
  return transpose(order);
}

Expr Expr::reduce(Combiner combiner, ArrayRef<int64_t> dims) const {
  if (dims.empty())
    return *this;
  Shape kept = pick(shape(), otherDims(shape().rank(), dims));
  return builder->make<ReduceOp>(builder->typeFor(dtype(), kept), combiner,
                                 *this, dims);
}

Expr Expr::slice(const Shape &target, ArrayRef<int64_t> start,
                 ArrayRef<int64_t> stride) const {
  if (target == shape())
    return *this;
  return builder->make<SliceOp>(builder->typeFor(dtype(), target), *this, start,
                                stride);
}

Expr Expr::slice(int64_t dim, int64_t start, int64_t size) const {
  Dims starts(shape().rank(), 0);
  starts[dim] = start;
  return slice(shape().with(dim, size), starts, Dims(starts.size(), 1));
}

Expr Expr::sliceAt(int64_t dim, Value start, int64_t size) const {
  if (size == shape()[dim] && isSplatOf(start, 0))
    return *this;
  return builder->make<DynamicSliceOp>(
      builder->typeFor(dtype(), shape().with(dim, size)), *this, start, dim);
}

Expr Expr::padTo(int64_t dim, int64_t size, Combiner combiner) const {
  if (size == shape()[dim])
    return *this;
  return builder->make<PadOp>(
      builder->typeFor(dtype(), shape().with(dim, size)), *this,
      builder->identity({dtype()}, combiner), Dims(shape().rank(), 0),
      Dims(shape().rank(), 1));
}

bool isSplatOf(Value value, double number) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant && constant.isSplat() &&
         constant.getValue() == splatOf(constant.getType(), number);
}

} // namespace weft::ir
