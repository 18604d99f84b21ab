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
         factor = where(norm <= limit, 1, limit / norm);
  for (const Leaf &leaf : tree.leaves)
    *leaf.tensor = (widen(*leaf.tensor) * factor).astype(leaf.tensor->dtype());
  return norm;
}

} // namespace weft
