#include "weft/Optim/Clipping.h"

#include "weft/Trace/Creation.h"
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
  bool isNegative = std::visit(
      []<class T>(const T &number) {
        if constexpr (std::is_signed_v<T>)
          return number < 0;
        return false;
      },
      limit.value);
  if (isNegative)
    bound = Tensor::invalid("clipByGlobalNorm: the limit is negative");
  Tensor factor =
      where(norm <= bound, 1, bound / where(norm <= bound, 1, norm));
  for (const Leaf &leaf : tree.leaves)
    *leaf.tensor = (widen(*leaf.tensor) * factor).astype(leaf.tensor->dtype());
  return norm;
}

} // namespace weft
