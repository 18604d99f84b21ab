// A step made ready to run on the CPU.

#ifndef WEFT_RUNTIME_CPU_ROUTINE_H
#define WEFT_RUNTIME_CPU_ROUTINE_H

#include "weft/Executable/Step.h"

#include "absl/status/statusor.h"

#include <functional>

namespace weft::cpu {

/// One piece of one device's part in a step.
struct Task {
  int64_t device;
  int64_t piece;
  /// The step's operands and then its results, device after device.
  void *const *table;
  int64_t buffersPerDevice;
  /// Routine::scratchBytes bytes that only this thread uses.
  std::byte *scratch;
  /// The device that `table` starts with.
  int64_t firstDevice;

  void *const *buffersOf(int64_t peer) const {
    return table + (peer - firstDevice) * buffersPerDevice;
  }
  template <class T = std::byte>
  T *buffer(int index) const {
    return static_cast<T *>(buffersOf(device)[index]);
  }
};

struct Routine {
  /// Pieces are independent of each other, and of other devices' pieces.
  int64_t pieces = 1;
  /// Roughly how many element operations a device does.
  int64_t cost = 0;
  int64_t scratchBytes = 0;
  std::function<absl::Status(const Task &)> run;
};

/// The part of 0 to `size` that is the `index`-th of `count` even ones.
inline std::pair<int64_t, int64_t> shareOf(int64_t size, int64_t index,
                                           int64_t count) {
  return {size * index / count, size * (index + 1) / count};
}

/// `threads` is how many threads each device can count on.
Routine prepareCollective(const CollectiveStep &step, int threads);

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_ROUTINE_H
