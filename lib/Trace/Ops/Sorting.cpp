#include "weft/Trace/Sorting.h"

#include "Tracer.h"
#include "weft/Dialect/Library.h"
#include "weft/Trace/Indexing.h"

namespace weft {

using namespace detail;

/// Traces an op that works along the last dimension, with `dim` swapped there.
static Tensor traceAlong(
    const char *name, const Tensor &x, int64_t dim, Site site,
    llvm::function_ref<absl::StatusOr<Expr>(Builder &, Expr rows)> body) {
  return traceOp(
      name, x, site,
      [&](Builder &b, llvm::ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
        ir::Dims swap = ir::otherDims(x.rank(), {});
        std::swap(swap[dim], swap.back());
        WEFT_ASSIGN_OR_RETURN(Expr result, body(b, in[0].transpose(swap)));
        return result.transpose(swap);
      });
}

Tensor argsort(const Tensor &x, int64_t dim, Order order, Site site) {
  return traceAlong(
      "argsort", x, dim, site,
      [&](Builder &b, Expr rows) -> absl::StatusOr<Expr> {
        if (rows.shape()[-1] > INT32_MAX)
          return invalidArgument("cannot sort 2^31 elements or more");
        return b.make<ir::ArgsortOp>(b.typeFor(DType::I32, rows.shape()), rows,
                                     order == Order::Descending);
      });
}

Tensor sort(const Tensor &x, int64_t dim, Order order, Site site) {
  return takeAlong(x, argsort(x, dim, order, site), dim, site);
}

std::pair<Tensor, Tensor> topK(const Tensor &x, int64_t count, int64_t dim,
                               Site site) {
  Tensor indices = traceAlong("topK", x, dim, site, [&](Builder &b, Expr rows) {
    return ir::buildLibraryOp(b, "weft.top_k", rows, {{"count", count}});
  });
  return {takeAlong(x, indices, dim, site), indices};
}

Tensor cumsum(const Tensor &x, int64_t dim, Site site) {
  return traceAlong("cumsum", x, dim, site,
                    [&](Builder &b, Expr rows) -> absl::StatusOr<Expr> {
                      // As in sum, narrow integers and bools become i32.
                      DType dtype =
                          !isFloat(x.dtype()) && byteWidth(x.dtype()) < 4
                              ? DType::I32
                              : x.dtype();
                      WEFT_ASSIGN_OR_RETURN(
                          Expr sums, ir::buildLibraryOp(b, "weft.prefix_sum",
                                                        rows.to(dtype).wide()));
                      return sums.to(dtype);
                    });
}

} // namespace weft
