#include "weft/Trace/Layout.h"

#include "Tracer.h"
#include "weft/Trace/Creation.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;
using Result = absl::StatusOr<Expr>;

Tensor reshape(const Tensor &x, const Shape &shape, Site site) {
  return traceOp(
      "reshape", x, site, [&](Builder &, ArrayRef<Expr> in) -> Result {
        int64_t open = llvm::find(shape, -1) - shape.begin(),
                elements = x.shape().elements();
        Shape target = shape.with(open, 1);
        WEFT_RETURN_IF_ERROR(target.validate());
        if (target.elements() > 0)
          target = target.with(open, elements / target.elements());
        if (target.elements() != elements)
          return invalidArgument("cannot fit the ", elements, " elements of ",
                                 toString(x.type()), " into ", toString(shape));
        return in[0].reshape(target);
      });
}

Tensor expandDims(const Tensor &x, int64_t dim, Site site) {
  return traceOp(
      "expandDims", x, site, [&](Builder &, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank() + 1));
        std::vector<int64_t> sizes(x.shape().begin(), x.shape().end());
        sizes.insert(sizes.begin() + dim, 1);
        WEFT_RETURN_IF_ERROR(Shape(sizes).validate());
        return in[0].reshape(sizes);
      });
}

Tensor squeeze(const Tensor &x, int64_t dim, Site site) {
  return traceOp(
      "squeeze", x, site, [&](Builder &, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
        if (x.shape()[dim] != 1)
          return invalidArgument("expected dimension ", dim, " of ",
                                 toString(x.type()), " to have size 1");
        return in[0].reshape(ir::pick(x.shape(), ir::otherDims(x.rank(), dim)));
      });
}

Tensor broadcastTo(const Tensor &x, const Shape &shape, Site site) {
  return traceOp("broadcastTo", x, site,
                 [&](Builder &, ArrayRef<Expr> in) -> Result {
                   WEFT_RETURN_IF_ERROR(shape.validate());
                   return broadcastValue(in[0], shape);
                 });
}

Tensor transpose(const Tensor &x, const std::vector<int64_t> &dims, Site site) {
  return traceOp(
      "transpose", x, site, [&](Builder &, ArrayRef<Expr> in) -> Result {
        if (std::ssize(dims) != x.rank())
          return invalidArgument("expected ", x.rank(), " dimensions for ",
                                 toString(x.type()), ", but found ",
                                 dims.size());
        WEFT_ASSIGN_OR_RETURN(ir::Dims order, normalizeDims(dims, x.rank()));
        return in[0].transpose(order);
      });
}

Tensor swapDims(const Tensor &x, int64_t a, int64_t b, Site site) {
  return traceOp("swapDims", x, site,
                 [&](Builder &, ArrayRef<Expr> in) -> Result {
                   WEFT_ASSIGN_OR_RETURN(a, normalizeDim(a, x.rank()));
                   WEFT_ASSIGN_OR_RETURN(b, normalizeDim(b, x.rank()));
                   ir::Dims order = ir::otherDims(x.rank(), {});
                   std::swap(order[a], order[b]);
                   return in[0].transpose(order);
                 });
}

Tensor slice(const Tensor &x, int64_t dim, int64_t start, int64_t stop,
             int64_t step, Site site) {
  return traceOp("slice", x, site, [&](Builder &, ArrayRef<Expr> in) -> Result {
    WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
    int64_t size = x.shape()[dim];
    int64_t first = start < 0 ? start + size : start,
            end = stop < 0 ? stop + size : stop;
    if (first < 0 || first > end || end > size)
      return invalidArgument("[", start, ", ", stop,
                             ") is not within dimension ", dim, " of ",
                             toString(x.type()));
    if (step < 1)
      return invalidArgument("expected a positive step, but found ", step);
    ir::Dims starts(x.rank(), 0), strides(x.rank(), 1);
    starts[dim] = first;
    strides[dim] = std::min(step, size + 1);
    return in[0].slice(
        x.shape().with(dim, llvm::divideCeilSigned(end - first, step)), starts,
        strides);
  });
}

Tensor pad(const Tensor &x, int64_t dim, int64_t before, int64_t after,
           const Operand &fill, Site site) {
  AttributeTo caller(site);
  return traceOp(
      "pad", {x, full({}, fill, x.dtype())}, site,
      [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
        if (std::min(before, after) < 0 ||
            std::max(before, after) > Shape::MaxElements)
          return invalidArgument("cannot add ", before, " and ", after,
                                 " elements");
        Shape shape = x.shape().with(dim, before + x.shape()[dim] + after);
        WEFT_RETURN_IF_ERROR(shape.validate());
        ir::Dims starts(x.rank(), 0);
        starts[dim] = before;
        return b.make<ir::PadOp>(b.typeFor(x.dtype(), shape), in[0], in[1],
                                 starts, ir::Dims(x.rank(), 1));
      });
}

Tensor concatenate(const std::vector<Tensor> &parts, int64_t dim, Site site) {
  return traceOp(
      "concatenate", parts, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
        if (in.empty())
          return invalidArgument("expected at least one tensor");
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, parts[0].rank()));
        WEFT_ASSIGN_OR_RETURN(auto promoted, promoteAll(b, in));
        auto values = llvm::to_vector_of<mlir::Value>(promoted);
        WEFT_ASSIGN_OR_RETURN(Shape shape, ir::inferConcatenate(values, dim));
        WEFT_RETURN_IF_ERROR(shape.validate());
        return b.make<ir::ConcatenateOp>(b.typeFor(promoted[0].dtype(), shape),
                                         values, dim);
      });
}

Tensor slice(const Tensor &x, int64_t dim, int64_t start, Site site) {
  return slice(x, dim, start, x.shape()[dim], 1, site);
}

Tensor Tensor::operator[](Position position) const {
  return traceOp(
      "operator[]", *this, position.site,
      [&](Builder &, ArrayRef<Expr> in) -> Result {
        int64_t size = rank() > 0 ? shape()[0] : 0, index = position.index;
        if (index < -size || index >= size)
          return invalidArgument(toString(type()), " has no position ", index);
        return in[0]
            .slice(0, index < 0 ? index + size : index, 1)
            .reshape(ir::splice(shape(), 0, 1, {}));
      });
}

static Tensor keepTriangle(const char *name, const Tensor &x,
                           ir::Predicate side, int64_t diagonal, Site site) {
  return traceOp(name, x, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
    if (x.rank() < 2)
      return invalidArgument("expected matrices, but found ",
                             toString(x.type()));
    Expr column = b.iota(DType::I64, x.shape(), x.rank() - 1),
         offset = column - b.iota(DType::I64, x.shape(), x.rank() - 2);
    Expr isKept = offset.compare(side, offset.filled(double(diagonal)));
    return isKept.select(in[0], in[0].filled(0));
  });
}

Tensor tril(const Tensor &x, int64_t diagonal, Site site) {
  return keepTriangle("tril", x, ir::Predicate::LE, diagonal, site);
}

Tensor triu(const Tensor &x, int64_t diagonal, Site site) {
  return keepTriangle("triu", x, ir::Predicate::GE, diagonal, site);
}

Tensor stack(const std::vector<Tensor> &parts, int64_t dim, Site site) {
  std::vector<Tensor> slabs;
  slabs.reserve(parts.size());
  for (const Tensor &part : parts)
    slabs.push_back(expandDims(part, dim, site));
  return concatenate(slabs, dim, site);
}

std::vector<Tensor> split(const Tensor &x, int64_t count, int64_t dim,
                          Site site) {
  constexpr int64_t MaxParts = 1 << 16;
  int64_t size = x.shape()[dim];
  Tensor whole =
      traceOp("split", x, site, [&](Builder &, ArrayRef<Expr> in) -> Result {
        WEFT_RETURN_IF_ERROR(normalizeDim(dim, x.rank()).status());
        if (count < 1 || count > MaxParts || size % count != 0)
          return invalidArgument("cannot cut dimension ", dim, " of ",
                                 toString(x.type()), " into ", count,
                                 " equal parts");
        return in[0];
      });
  // Even after an error, callers can index the parts that they asked for.
  std::vector<Tensor> parts(std::clamp<int64_t>(count, 1, MaxParts), whole);
  for (int64_t i = 0; whole.ok() && i < count; ++i)
    parts[i] =
        slice(whole, dim, size / count * i, size / count * (i + 1), 1, site);
  return parts;
}

} // namespace weft
