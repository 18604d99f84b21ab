// Selects with a heap of the best elements so far, in O(n log k).

#include "CPU/Call.h"
#include "RowOrder.h"

#include <numeric>

namespace weft::cpu {

template <class T>
static void selectLargest(const T *values, int32_t length,
                          absl::Span<int32_t> heap) {
  RowOrder<T> precedes{values, /*isDescending=*/true};
  std::iota(heap.begin(), heap.end(), 0);
  std::ranges::make_heap(heap, precedes);
  for (auto i = int32_t(heap.size()); i < length; ++i)
    if (precedes(i, heap.front())) {
      std::ranges::pop_heap(heap, precedes);
      heap.back() = i;
      std::ranges::push_heap(heap, precedes);
    }
  std::ranges::sort(heap, precedes);
}

absl::StatusOr<Routine> prepareTopK(const CallStep &call,
                                    const Machine &machine) {
  const auto &[dtype, shape] = call.operands[0];
  int64_t count = call.option("count").value_or(0);
  if (call.operands.size() != 1 || shape.rank() == 0 || shape[-1] > INT32_MAX ||
      count > shape[-1] ||
      call.results != std::vector{TensorType{
                          DType::I32, shape.with(shape.rank() - 1, count)}})
    return unsuited(call);
  auto length = int32_t(shape[-1]);
  return dispatch(dtype, [&]<class T>(T) {
    return forEachRow(
        call, machine.threads, 4, [=](const Task &task, int64_t row) {
          selectLargest(
              task.buffer<T>(0) + row * length, length,
              absl::MakeSpan(task.buffer<int32_t>(1) + row * count, count));
        });
  });
}

} // namespace weft::cpu
