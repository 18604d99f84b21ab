#include "weft/Trace/Creation.h"

#include "Numbers.h"
#include "weft/Trace/Layout.h"
#include "weft/Trace/Placement.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;

Tensor full(const Shape &shape, const Operand &value, DType dtype) {
  if (const auto *tensor = std::get_if<Tensor>(&value.value))
    return broadcastTo(tensor->astype(dtype, value.site), shape, value.site);
  return traceOp("full", {}, value.site,
                 [&](Builder &b, ArrayRef<Expr>) -> absl::StatusOr<Expr> {
                   WEFT_RETURN_IF_ERROR(shape.validate());
                   return numberAs(b, value, {dtype, shape});
                 });
}

Tensor zeros(const Shape &shape, DType dtype, Site site) {
  return full(shape, {0, site}, dtype);
}
Tensor ones(const Shape &shape, DType dtype, Site site) {
  return full(shape, {1, site}, dtype);
}

Tensor fullLike(const Tensor &model, const Operand &value) {
  AttributeTo caller(value.site);
  return shardLike(full(model.shape(), value, model.dtype()), model)
      .named(model.logicalAxes());
}

Tensor zerosLike(const Tensor &model, Site site) {
  return fullLike(model, {0, site});
}
Tensor onesLike(const Tensor &model, Site site) {
  return fullLike(model, {1, site});
}

Tensor iota(const Shape &shape, int64_t dim, DType dtype, Site site) {
  return traceOp(
      "iota", {}, site,
      [&](Builder &b, ArrayRef<Expr>) -> absl::StatusOr<Expr> {
        WEFT_RETURN_IF_ERROR(shape.validate());
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, shape.rank()));
        bool wide = dtype == DType::I64 ||
                    shape[dim] > std::numeric_limits<int32_t>::max();
        return b.iota(wide ? DType::I64 : DType::I32, shape, dim).to(dtype);
      });
}

Tensor arange(int64_t count, DType dtype, Site site) {
  return iota({count}, 0, dtype, site);
}

Tensor oneHot(const Tensor &indices, int64_t classes, DType dtype, Site site) {
  AttributeTo caller(site);
  if (indices.ok() && !isInteger(indices.dtype()))
    return Tensor::invalid("oneHot: expected integers, but found " +
                           toString(indices.type()));
  Tensor wanted = expandDims(
      indices.astype(byteWidth(indices.dtype()) > 4 ? DType::I64 : DType::I32),
      -1);
  return (wanted == arange(classes)).astype(dtype);
}

} // namespace weft
