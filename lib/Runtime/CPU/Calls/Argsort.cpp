#include "CPU/Call.h"
#include "RowOrder.h"

#include <numeric>

namespace weft::cpu {

absl::StatusOr<Routine> prepareArgsort(const CallStep &call,
                                       const Machine &machine) {
  const auto &[dtype, shape] = call.operands[0];
  if (call.operands.size() != 1 || shape.rank() == 0 || shape[-1] > INT32_MAX ||
      call.results != std::vector{TensorType{DType::I32, shape}})
    return unsuited(call);
  int64_t length = shape[-1];
  bool isDescending = call.option("descending") == 1;
  return dispatch(dtype, [&]<class T>(T) {
    return forEachRow(call, machine.threads, 16,
                      [=](const Task &task, int64_t row) {
                        int32_t *order = task.buffer<int32_t>(1) + row * length;
                        std::iota(order, order + length, 0);
                        std::sort(order, order + length,
                                  RowOrder<T>{task.buffer<T>(0) + row * length,
                                              isDescending});
                      });
  });
}

} // namespace weft::cpu
