// Combines the devices' terms in one order, wherever the terms come from.

#ifndef WEFT_RUNTIME_CPU_COMBINE_H
#define WEFT_RUNTIME_CPU_COMBINE_H

#include "weft/Support/Combiner.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace weft::cpu {

template <class Sum, class T>
void accumulate(Combiner combiner, Sum *sums, const T *values, int64_t count) {
  auto with = [&](auto combine) {
    for (int64_t i = 0; i < count; ++i)
      sums[i] = combine(sums[i], Sum(values[i]));
  };
  // Unsigned arithmetic wraps where signed would be undefined.
  using Wide = std::conditional_t<std::is_integral_v<Sum>, uint64_t, Sum>;
  if (combiner == Combiner::Sum)
    with([](Sum a, Sum b) { return Sum(Wide(a) + Wide(b)); });
  else if (combiner == Combiner::Product)
    with([](Sum a, Sum b) { return Sum(Wide(a) * Wide(b)); });
  else if (combiner == Combiner::Min)
    with([](Sum a, Sum b) { return a < b || std::isnan(a) ? a : b; });
  else
    with([](Sum a, Sum b) { return a > b || std::isnan(a) ? a : b; });
}

/// Combines `count` elements from `termAt(0)` to `termAt(terms - 1)`.
template <class T, class TermAt>
void combine(Combiner combiner, int64_t terms, TermAt termAt, int64_t count,
             T *out) {
  using Sum = std::conditional_t<std::is_class_v<T>, float, T>;
  constexpr int64_t Block = 1024;
  std::array<Sum, Block> sums;
  for (int64_t done = 0; done < count; done += Block) {
    int64_t size = std::min(Block, count - done);
    std::copy_n(termAt(0) + done, size, sums.begin());
    for (int64_t position = 1; position < terms; ++position)
      accumulate(combiner, sums.data(), termAt(position) + done, size);
    for (int64_t i = 0; i < size; ++i)
      out[done + i] = T(sums[i]);
  }
}

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_COMBINE_H
