// The order in which sorting and top-k put the elements of a row.

#ifndef WEFT_RUNTIME_CPU_CALLS_ROWORDER_H
#define WEFT_RUNTIME_CPU_CALLS_ROWORDER_H

#include "weft/Support/DType.h"

#include <cmath>

namespace weft::cpu {

/// Compares indices into `values`. Ties keep their order, and NaN is larger
/// than any number.
template <class T>
struct RowOrder {
  using Key = std::conditional_t<std::is_class_v<T>, float, T>;

  bool operator()(int32_t i, int32_t j) const {
    Key a = values[isDescending ? j : i], b = values[isDescending ? i : j];
    return isLess(a, b) || (i < j && !isLess(b, a));
  }
  static bool isLess(Key a, Key b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  }

  const T *values;
  bool isDescending;
};

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_CALLS_ROWORDER_H
