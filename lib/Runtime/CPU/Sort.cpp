#include "Routine.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weft::cpu {

template <class T>
static void sortRows(const SortStep &step, const Task &task, int64_t pieces) {
  using Key = std::conditional_t<std::is_class_v<T>, float, T>;
  int64_t length = step.operand.shape[-1];
  auto [first, end] =
      shareOf(step.operand.shape.elements() / length, task.piece, pieces);
  for (int64_t row = first; row < end; ++row) {
    const T *values = task.buffer<T>(0) + row * length;
    int32_t *order = task.buffer<int32_t>(1) + row * length;
    auto isLess = [](Key a, Key b) {
      return a < b || (std::isnan(b) && !std::isnan(a));
    };
    std::iota(order, order + length, 0);
    std::sort(order, order + length, [&](int32_t i, int32_t j) {
      Key a = values[step.descending ? j : i],
          b = values[step.descending ? i : j];
      return isLess(a, b) || (i < j && !isLess(b, a));
    });
  }
}

Routine prepareSort(const SortStep &step, int threads) {
  auto *body =
      dispatch(step.operand.dtype, []<class T>(T) { return sortRows<T>; });
  return {threads, 16 * step.operand.shape.elements(), 0,
          [&step, body, threads](const Task &task) {
            body(step, task, threads);
            return absl::OkStatus();
          }};
}

} // namespace weft::cpu
