#include "weft/Trace/Sorting.h"

#include "Tracer.h"
#include "weft/Trace/Indexing.h"
#include "weft/Trace/Layout.h"
#include "weft/Trace/Reductions.h"

namespace weft {

using namespace detail;

Tensor argsort(const Tensor &x, int64_t dim, Order order, Site site) {
  return traceOp(
      "argsort", x, site,
      [&](Builder &b, llvm::ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
        if (x.shape()[dim] > INT32_MAX)
          return invalidArgument("cannot sort 2^31 elements or more");
        ir::Dims swap = ir::otherDims(x.rank(), {});
        std::swap(swap[dim], swap.back());
        Expr rows = in[0].transpose(swap);
        return b
            .make<ir::ArgsortOp>(b.typeFor(DType::I32, rows.shape()), rows,
                                 order == Order::Descending)
            .transpose(swap);
      });
}

Tensor sort(const Tensor &x, int64_t dim, Order order, Site site) {
  return takeAlong(x, argsort(x, dim, order, site), dim, site);
}

std::pair<Tensor, Tensor> topK(const Tensor &x, int64_t count, int64_t dim,
                               Site site) {
  AttributeTo caller(site);
  Tensor indices = argsort(x, dim, Order::Descending);
  if (indices.ok() && (count < 0 || count > x.shape()[dim]))
    indices = Tensor::invalid(absl::StrCat("topK: cannot take ", count,
                                           " from dimension ", dim, " of ",
                                           toString(x.type())));
  indices = slice(indices, dim, 0, count);
  return {takeAlong(x, indices, dim), indices};
}

/// By doubling, which keeps the sums as accurate as a tree's.
Tensor cumsum(const Tensor &x, int64_t dim, Site site) {
  AttributeTo caller(site);
  Tensor total = sum(x, dim);
  if (!total.ok())
    return total;
  Tensor sums = x.astype(accumulatorOf(total.dtype()));
  for (int64_t reach = 1; reach < x.shape()[dim]; reach *= 2)
    sums += pad(slice(sums, dim, 0, -reach), dim, reach, 0);
  return sums.astype(total.dtype());
}

} // namespace weft
