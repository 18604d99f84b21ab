#include "Profiler.h"

#include <chrono>

namespace weft::cuda {

/// Pacing keeps the host fewer steps ahead than this, so the oldest is done.
constexpr size_t MaxUnreadPerGpu = 512;

Profiler::~Profiler() {
  for (CUevent event : events)
    driver().cuEventDestroy(event);
}

absl::StatusOr<CUevent> Profiler::record(int64_t device,
                                         CUstream Gpu::*stream) {
  WEFT_ASSIGN_OR_RETURN(Gpu * gpu, deviceSet.use(device));
  std::vector<CUevent> &spare = clocks[device].spare;
  CUevent event = nullptr;
  if (spare.empty()) {
    WEFT_CU(cuEventCreate(&event, CU_EVENT_DEFAULT));
    events.push_back(event);
  } else {
    event = spare.back();
    spare.pop_back();
  }
  WEFT_CU(cuEventRecord(event, gpu->*stream));
  return event;
}

absl::Status Profiler::start(int64_t devices) {
  using namespace std::chrono;
  WEFT_RETURN_IF_ERROR(deviceSet.finishAll());
  clocks.resize(devices);
  for (int64_t device = 0; Clock &clock : clocks) {
    WEFT_ASSIGN_OR_RETURN(clock.origin, record(device++, &Gpu::compute));
    WEFT_RETURN_IF_ERROR(deviceSet.await(clock.origin));
    clock.date = nanoseconds(system_clock::now().time_since_epoch()).count();
  }
  return absl::OkStatus();
}

absl::Status Profiler::begin(int64_t device, CUstream Gpu::*stream,
                             std::vector<int64_t> steps) {
  WEFT_ASSIGN_OR_RETURN(CUevent event, record(device, stream));
  clocks[device].open = {device, stream, std::move(steps), event};
  return absl::OkStatus();
}

absl::Status Profiler::end(int64_t device) {
  Interval &open = clocks[device].open;
  WEFT_ASSIGN_OR_RETURN(open.end, record(device, open.stream));
  unread.push_back(std::move(open));
  return unread.size() > MaxUnreadPerGpu * clocks.size() ? readOldest()
                                                         : absl::OkStatus();
}

absl::Status Profiler::readOldest() {
  const Interval &interval = unread.front();
  Clock &clock = clocks[interval.device];
  WEFT_RETURN_IF_ERROR(deviceSet.use(interval.device).status());
  WEFT_RETURN_IF_ERROR(deviceSet.await(interval.end));
  float since = 0, length = 0;
  WEFT_CU(cuEventElapsedTime(&since, clock.origin, interval.begin));
  WEFT_CU(cuEventElapsedTime(&length, interval.begin, interval.end));
  int64_t date = clock.date + int64_t(since * 1e6),
          each = int64_t(length * 1e6) / std::ssize(interval.steps);
  for (int64_t i = 0; i < std::ssize(interval.steps); ++i)
    times.push_back({interval.steps[i], date + i * each, each});
  clock.spare.insert(clock.spare.end(), {interval.begin, interval.end});
  unread.pop_front();
  return absl::OkStatus();
}

absl::Status Profiler::finish() {
  while (!unread.empty())
    WEFT_RETURN_IF_ERROR(readOldest());
  return absl::OkStatus();
}

} // namespace weft::cuda
