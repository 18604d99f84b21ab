#include "weft/Optim/Clipping.h"

#include "weft/Trace/Creation.h"
#include "weft/Trace/Inspection.h"
#include "weft/Trace/Reductions.h"

namespace weft {

static Tensor widen(const Tensor &x) {
  return x.astype(isFloat(x.dtype()) ? accumulatorOf(x.dtype()) : DType::F32);
}

Tensor detail::globalNorm(const FlatTree &tree, Site site) {
  AttributeTo caller(site);
  Tensor total;
  for (const Leaf &leaf : tree.leaves) {
    Tensor squares = sum(square(widen(*leaf.tensor)));
    total = total.empty() ? squares : total + squares;
  }
  return total.empty() ? zeros({}) : sqrt(total);
}

Tensor detail::clipByGlobalNorm(const FlatTree &tree, const Operand &limit) {
  AttributeTo caller(limit.site);
  Tensor norm = globalNorm(tree, limit.site),
         bound = full({}, limit, norm.dtype());
  double given = std::visit(
      []<class T>(const T &number) {
        if constexpr (std::is_arithmetic_v<T>)
          return double(number);
        return 1.0;
      },
      limit.value);
  if (given < 0)
    bound = Tensor::invalid("clipByGlobalNorm: the limit is negative");
  if (given == 0)
    warn("clipping to a norm of 0 makes every gradient zero",
         "to turn clipping off, leave it out");
  Tensor factor =
      where(norm <= bound, 1, bound / where(norm <= bound, 1, norm));
  for (const Leaf &leaf : tree.leaves)
    *leaf.tensor = (widen(*leaf.tensor) * factor).astype(leaf.tensor->dtype());
  return norm;
}

} // namespace weft
