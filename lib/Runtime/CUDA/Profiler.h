// Times steps with events in their streams, so that the host need not wait
// between them.

#ifndef WEFT_RUNTIME_CUDA_PROFILER_H
#define WEFT_RUNTIME_CUDA_PROFILER_H

#include "DeviceSet.h"
#include "weft/Executable/Timeline.h"

#include <deque>

namespace weft::cuda {

/// Lasts for one call of a program.
class Profiler {
public:
  Profiler(DeviceSet &deviceSet, std::vector<StepTime> &times)
      : deviceSet(deviceSet), times(times) {}
  Profiler(const Profiler &) = delete;
  Profiler &operator=(const Profiler &) = delete;
  ~Profiler();

  /// Waits for earlier work, and sets the GPUs' clocks by the host's.
  absl::Status start(int64_t devices);
  /// Call these around queueing `steps` on a stream of the device. The steps
  /// share the time equally.
  absl::Status begin(int64_t device, CUstream Gpu::*stream,
                     std::vector<int64_t> steps);
  absl::Status end(int64_t device);
  /// Waits for all the steps, and appends the times that are still missing.
  absl::Status finish();

private:
  struct Interval {
    int64_t device;
    CUstream Gpu::*stream;
    std::vector<int64_t> steps;
    CUevent begin = nullptr, end = nullptr;
  };
  struct Clock {
    CUevent origin = nullptr;
    /// The origin's time, in nanoseconds of the system's clock.
    int64_t date = 0;
    std::vector<CUevent> spare;
    Interval open;
  };

  absl::StatusOr<CUevent> record(int64_t device, CUstream Gpu::*stream);
  absl::Status readOldest();

  DeviceSet &deviceSet;
  std::vector<StepTime> &times;
  /// By device.
  std::vector<Clock> clocks;
  std::deque<Interval> unread;
  std::vector<CUevent> events;
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_PROFILER_H
