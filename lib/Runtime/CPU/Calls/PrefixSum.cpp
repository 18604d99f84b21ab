#include "CPU/Call.h"

namespace weft::cpu {

/// A float's running `Sum` is wider than `T`, so that errors do not grow with
/// the length.
template <class T, class Sum>
static Routine sumRows(const CallStep &call, int threads) {
  int64_t length = call.operands[0].shape[-1];
  bool isReversed = call.option("reverse") == 1;
  return forEachRow(call, threads, 2, [=](const Task &task, int64_t row) {
    const T *terms = task.buffer<T>(0) + row * length;
    T *sums = task.buffer<T>(1) + row * length;
    Sum sum = 0;
    for (int64_t i = 0; i < length; ++i) {
      int64_t at = isReversed ? length - 1 - i : i;
      sum += terms[at];
      sums[at] = T(sum);
    }
  });
}

absl::StatusOr<Routine> preparePrefixSum(const CallStep &call,
                                         const Machine &machine) {
  const auto &[dtype, shape] = call.operands[0];
  if (call.operands.size() != 1 || call.results != call.operands ||
      shape.rank() == 0 || byteWidth(dtype) < 4)
    return unsuited(call);
  // Signed integers wrap as unsigned ones do.
  return dtype == DType::F32 ? sumRows<float, double>(call, machine.threads)
         : dtype == DType::F64
             ? sumRows<double, long double>(call, machine.threads)
         : byteWidth(dtype) == 4
             ? sumRows<uint32_t, uint32_t>(call, machine.threads)
             : sumRows<uint64_t, uint64_t>(call, machine.threads);
}

} // namespace weft::cpu
