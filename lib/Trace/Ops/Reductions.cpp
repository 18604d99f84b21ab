#include "weft/Trace/Reductions.h"

#include "Tracer.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Layout.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;

static Tensor reduce(const char *name, Combiner combiner, const Tensor &x,
                     const Along &along, KeepDims keep, Site site) {
  return traceOp(
      name, x, site, [&](Builder &, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        ir::Dims dims = ir::otherDims(x.rank(), {});
        if (along.dims) {
          WEFT_ASSIGN_OR_RETURN(dims, normalizeDims(*along.dims, x.rank()));
          llvm::sort(dims);
        }
        Expr result;
        if (combiner == Combiner::Min || combiner == Combiner::Max) {
          result = in[0].reduce(combiner, dims);
        } else {
          DType dtype = !isFloat(x.dtype()) && byteWidth(x.dtype()) < 4
                            ? DType::I32
                            : x.dtype();
          result =
              in[0].to(accumulatorOf(dtype)).reduce(combiner, dims).to(dtype);
        }
        Shape kept = x.shape();
        for (int64_t d : dims)
          kept = kept.with(d, 1);
        return keep == KeepDims::Yes ? result.reshape(kept) : result;
      });
}

Tensor sum(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return reduce("sum", Combiner::Sum, x, along, keep, site);
}
Tensor product(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return reduce("product", Combiner::Product, x, along, keep, site);
}
Tensor max(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return reduce("max", Combiner::Max, x, along, keep, site);
}
Tensor min(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return reduce("min", Combiner::Min, x, along, keep, site);
}
Tensor any(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return reduce("any", Combiner::Max, x.astype(DType::Bool, site), along, keep,
                site);
}
Tensor all(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return reduce("all", Combiner::Min, x.astype(DType::Bool, site), along, keep,
                site);
}

/// Runs `fn` on `x` in at least f32, and gives the result the dtype of `x` if
/// that is a float.
template <class Fn>
static Tensor inFullPrecision(const Tensor &x, Site site, Fn fn) {
  AttributeTo caller(site);
  DType dtype = isFloat(x.dtype()) ? x.dtype() : DType::F32;
  return fn(x.astype(accumulatorOf(dtype))).astype(dtype);
}

Tensor mean(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return inFullPrecision(x, site, [&](const Tensor &wide) {
    Tensor total = reduce("mean", Combiner::Sum, wide, along, keep, site);
    return total / (double(x.shape().elements()) /
                    double(std::max<int64_t>(total.shape().elements(), 1)));
  });
}

Tensor variance(const Tensor &x, const Along &along, KeepDims keep, Site site) {
  return inFullPrecision(x, site, [&](const Tensor &wide) {
    return mean(square(wide - mean(wide, along, KeepDims::Yes)), along, keep);
  });
}

/// What to subtract so that exp cannot overflow. It cancels, so it needs no
/// gradient.
static Tensor shiftFor(const Tensor &x, const Along &along) {
  Tensor top = max(stopGradient(x), along, KeepDims::Yes);
  return where(isFinite(top), top, 0);
}

Tensor logSumExp(const Tensor &x, const Along &along, KeepDims keep,
                 Site site) {
  return inFullPrecision(x, site, [&](const Tensor &wide) {
    Tensor shift = shiftFor(wide, along),
           total = sum(exp(wide - shift), along, keep);
    return total.ok() ? log(total) + reshape(shift, total.shape()) : total;
  });
}

Tensor softmax(const Tensor &x, int64_t dim, Site site) {
  return inFullPrecision(x, site, [&](const Tensor &wide) {
    Tensor weights = exp(wide - shiftFor(wide, dim));
    return weights / sum(weights, dim, KeepDims::Yes);
  });
}

Tensor logSoftmax(const Tensor &x, int64_t dim, Site site) {
  return inFullPrecision(x, site, [&](const Tensor &wide) {
    Tensor shifted = wide - shiftFor(wide, dim);
    return shifted - log(sum(exp(shifted), dim, KeepDims::Yes));
  });
}

static Tensor firstExtreme(const char *name, Combiner combiner, const Tensor &x,
                           int64_t dim, Site site) {
  AttributeTo caller(site);
  int64_t size = x.shape()[dim];
  if (size == 0)
    return Tensor::invalid(absl::StrCat(name, ": dimension ", dim, " of ",
                                        toString(x.type()), " is empty"));
  Tensor extreme = reduce(name, combiner, x, dim, KeepDims::Yes, site);
  if (!extreme.ok())
    return extreme;
  return min(where((x == extreme) | isNan(x), iota(x.shape(), dim), size), dim);
}

Tensor argmax(const Tensor &x, int64_t dim, Site site) {
  return firstExtreme("argmax", Combiner::Max, x, dim, site);
}
Tensor argmin(const Tensor &x, int64_t dim, Site site) {
  return firstExtreme("argmin", Combiner::Min, x, dim, site);
}

} // namespace weft
