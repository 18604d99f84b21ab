// Follows an executable's loops and branches, and finds each step's buffers.

#ifndef WEFT_RUNTIME_STEPRUNNER_H
#define WEFT_RUNTIME_STEPRUNNER_H

#include "weft/Runtime/Backend.h"

namespace weft {

class StepRunner : public Program {
protected:
  StepRunner(const Executable &executable, DeviceRange local)
      : executable(executable), local(local) {}

  absl::Status runSteps(absl::Span<const Frame> frames,
                        std::vector<StepTime> *times);
  /// Here and below, devices are numbered within the process.
  void *addressOf(const BufferRef &buffer, int64_t device) const;
  /// Appends the addresses of the step's operands, and then of its results.
  void appendBuffers(const Step &step, int64_t device,
                     std::vector<void *> &table) const;

  /// "the all-reduce f32[4] over x, in call 5 of step"
  std::string describeNow(const Step &step) const;

  const Executable &executable;
  const DeviceRange local;

private:
  virtual absl::Status runStep(size_t index) = 0;
  /// Waits until the steps that were started are done.
  virtual absl::Status settle() { return absl::OkStatus(); }
  /// Copies the first device's `buffer`, as the steps so far leave it.
  virtual absl::Status readControl(const BufferRef &buffer, void *to) = 0;
  virtual void *constantsOn(int64_t device) const = 0;

  absl::Status runRange(size_t begin, size_t end);
  absl::Status runLoop(size_t index, const LoopStep &loop);
  absl::Status runTimed(size_t index);

  absl::Span<const Frame> frames;
  std::vector<StepTime> *times = nullptr;
  int64_t calls = 0;
  /// Of the loops that are running, outermost first.
  std::vector<int64_t> counters;
};

} // namespace weft

#endif // WEFT_RUNTIME_STEPRUNNER_H
