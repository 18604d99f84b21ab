// Takes this process's stages through their tasks, and finds each step's
// buffers.
//
// Every process follows one order of all the stages' steps and messages, and
// skips those that are not its own. So none can wait for what another does
// later, however the stages are shared out.

#ifndef WEFT_RUNTIME_STEPRUNNER_H
#define WEFT_RUNTIME_STEPRUNNER_H

#include "ProgramCounter.h"
#include "weft/Executable/Playback.h"
#include "weft/Runtime/Backend.h"

namespace weft {

class StepRunner : public Program {
protected:
  /// With `interleaves`, stages take a step each in turn, which keeps devices
  /// with queues fed. Otherwise each finishes its task while that is in cache.
  StepRunner(const Executable &executable, DeviceRange local, bool interleaves);

  /// Appends to `times` how long the host spent in each step, if it is not
  /// null.
  absl::Status runSteps(absl::Span<const Frame> frames,
                        std::vector<StepTime> *times);

  /// Here and below, devices are numbered within the process.
  const std::vector<int64_t> &devicesOf(int stage) const {
    return states[stage].devices;
  }

  void *addressOf(const BufferRef &buffer, int64_t device) const;

  /// How many bytes the stage's running loops have moved the buffer by.
  int64_t loopOffsetOf(const BufferRef &buffer, int stage) const;

  /// Appends the addresses of the step's operands, and then of its results.
  void appendBuffers(const Step &step, int64_t device,
                     std::vector<void *> &table) const;

  /// "the all-reduce f32[4] over x, in call 5 of step"
  std::string describeNow(const Step &step) const;

  /// One buffer on its way between two devices, by their numbers in the mesh.
  /// An end that is in another process has no address.
  struct BufferTransfer {
    int64_t sender, receiver;
    void *from, *to;
    int64_t bytes;
  };

  const Executable &executable;
  const DeviceRange local;

private:
  virtual absl::Status runStep(int stage, size_t index) = 0;
  /// Any two processes list the transfers between them in the same order.
  /// `steps` are their sends and receives, starting with the first one's send.
  virtual absl::Status deliver(absl::Span<const BufferTransfer> transfers,
                               absl::Span<const int64_t> steps) = 0;
  /// Tells a backend that holds steps back that the stage has no more for now.
  virtual absl::Status endTask(int /*stage*/) { return absl::OkStatus(); }
  /// Copies the `buffer` of the stage's first device, as the steps so far leave
  /// it.
  virtual absl::Status readControl(int stage, const BufferRef &buffer,
                                   void *to) = 0;
  virtual void *constantsOn(int64_t device) const = 0;

  struct StageState {
    std::vector<int64_t> devices;
    ProgramCounter counter;
    /// When the task at hand is due to be over.
    std::optional<int64_t> end;
  };

  absl::Status advance(int stage, int64_t steps);
  absl::Status catchUp(int64_t time);
  absl::Status exchange(absl::Span<const Event> messages);
  absl::Status timed(absl::Span<const int64_t> steps,
                     absl::FunctionRef<absl::Status()> work);

  bool interleaves;
  std::vector<StageState> states;
  /// Its times count steps.
  absl::StatusOr<std::vector<Event>> order;
  int64_t now = 0;
  absl::Span<const Frame> frames;
  std::vector<StepTime> *times = nullptr;
  int64_t calls = 0;
  std::vector<BufferTransfer> transfers;
  /// The steps that they belong to.
  std::vector<int64_t> transferSteps;
};

} // namespace weft

#endif // WEFT_RUNTIME_STEPRUNNER_H
