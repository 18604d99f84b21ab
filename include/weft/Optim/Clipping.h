// Limits the size of gradients, inside jit.

#ifndef WEFT_OPTIM_CLIPPING_H
#define WEFT_OPTIM_CLIPPING_H

#include "weft/Trace/Tree.h"

namespace weft {

namespace detail {
Tensor globalNorm(const FlatTree &tree, Site site);
/// Returns the norm that the tree had.
Tensor clipByGlobalNorm(const FlatTree &tree, const Operand &limit);
} // namespace detail

/// The root of the sum of every element's square, in at least f32.
template <class T>
Tensor globalNorm(const T &tree, Site site = {}) {
  return detail::globalNorm(detail::FlatTree(tree), site);
}

/// The tree, scaled down if its global norm is above `limit`; and that norm.
template <class T>
std::pair<T, Tensor> clipByGlobalNorm(T tree, const Operand &limit) {
  Tensor norm = detail::clipByGlobalNorm(detail::FlatTree(tree), limit);
  return {std::move(tree), std::move(norm)};
}

} // namespace weft

#endif // WEFT_OPTIM_CLIPPING_H
