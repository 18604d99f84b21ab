#include "StepRunner.h"

#include "weft/Executable/Summary.h"
#include "weft/Support/Interruption.h"
#include "weft/Support/Status.h"

#include <chrono>

namespace weft {

static absl::StatusOr<std::vector<Event>>
orderOf(const Executable &executable) {
  constexpr double Longest = 1 << 24;
  std::vector<double> counts = runCounts(executable), totals(counts.size() + 1);
  for (size_t i = 0; i < counts.size(); ++i)
    totals[i + 1] = totals[i] + std::min(counts[i], Longest);
  return play(executable, [&](const ScheduleTask &task) {
    return std::ceil((totals[task.first + task.length] - totals[task.first]) /
                     counts[task.first]);
  });
}

StepRunner::StepRunner(const Executable &executable, DeviceRange local,
                       bool interleaves)
    : executable(executable), local(local),
      interleaves(interleaves && executable.stages.size() > 1),
      states(executable.stages.size()), order(orderOf(executable)) {
  for (int64_t device = 0; device < local.count; ++device)
    states[executable.stageOf(local.first + device)].devices.push_back(device);
}

absl::Status StepRunner::runSteps(absl::Span<const Frame> allFrames,
                                  std::vector<StepTime> *allTimes) {
  WEFT_RETURN_IF_ERROR(order.status());
  ++calls;
  frames = allFrames;
  times = allTimes;
  now = 0;
  for (StageState &state : states)
    state.end.reset();
  for (absl::Span<const Event> left = *order; !left.empty();) {
    const Event &event = left[0];
    WEFT_RETURN_IF_ERROR(catchUp(int64_t(event.start)));
    size_t count = 1;
    if (event.receipt) {
      while (count < left.size() && left[count].receipt &&
             left[count].start == event.start)
        ++count;
      WEFT_RETURN_IF_ERROR(exchange(left.first(count)));
    } else if (StageState &state = states[event.stage];
               !state.devices.empty()) {
      state.counter.start(event.turn);
      state.end = int64_t(event.end);
      if (!interleaves)
        WEFT_RETURN_IF_ERROR(advance(event.stage, INT64_MAX));
    }
    left.remove_prefix(count);
  }
  return catchUp(INT64_MAX);
}

/// Runs at most so many more steps of the stage's task.
absl::Status StepRunner::advance(int stage, int64_t steps) {
  auto read = [&](const BufferRef &buffer, void *to) {
    WEFT_RETURN_IF_ERROR(Interruption::check());
    return readControl(stage, buffer, to);
  };
  for (; steps > 0; --steps) {
    WEFT_ASSIGN_OR_RETURN(
        int64_t index, states[stage].counter.advance(executable.steps, read));
    if (index < 0) {
      states[stage].end.reset();
      return endTask(stage);
    }
    WEFT_RETURN_IF_ERROR(timed({index}, [&] { return runStep(stage, index); }));
  }
  return absl::OkStatus();
}

absl::Status StepRunner::catchUp(int64_t time) {
  for (bool isBusy = true; isBusy && now < time; ++now) {
    isBusy = false;
    for (int stage = 0; stage < std::ssize(states); ++stage)
      if (std::optional<int64_t> end = states[stage].end) {
        // A while loop may take more steps than were counted for it.
        WEFT_RETURN_IF_ERROR(advance(stage, now + 1 < *end ? 1 : INT64_MAX));
        isBusy = true;
      }
  }
  now = time;
  return absl::OkStatus();
}

absl::Status StepRunner::exchange(absl::Span<const Event> messages) {
  transfers.clear();
  transferSteps.clear();
  const Axes &axis = executable.pipeline.axis;
  for (const Event &message : messages) {
    const ScheduleTask &receipt = message.receipt.value_or(ScheduleTask());
    const Step &send = executable.steps[message.turn.first],
               &receive = executable.steps[receipt.first];
    int target = std::get<SendStep>(send.work).stage;
    states[message.stage].counter.start(message.turn);
    states[target].counter.start(receipt);
    auto addressOn = [&](int64_t device, const BufferRef &buffer) {
      return local.holds(device) ? addressOf(buffer, device - local.first)
                                 : nullptr;
    };
    size_t before = transfers.size();
    for (int64_t own = local.first; local.holds(own); ++own) {
      int64_t sender = deviceAt(message.stage, axis, own),
              receiver = deviceAt(target, axis, own);
      if (own != (local.holds(sender) ? sender : receiver))
        continue;
      for (size_t i = 0; i < send.operands.size(); ++i)
        if (int64_t bytes = send.operands[i].bytes; bytes > 0)
          transfers.push_back({sender, receiver,
                               addressOn(sender, send.operands[i]),
                               addressOn(receiver, receive.results[i]), bytes});
    }
    if (transfers.size() > before)
      transferSteps.insert(transferSteps.end(),
                           {message.turn.first, receipt.first});
  }
  if (transfers.empty())
    return absl::OkStatus();
  return timed(transferSteps,
               [&] { return deliver(transfers, transferSteps); });
}

absl::Status StepRunner::timed(absl::Span<const int64_t> steps,
                               absl::FunctionRef<absl::Status()> work) {
  using namespace std::chrono;
  if (!times)
    return work();
  nanoseconds date = system_clock::now().time_since_epoch();
  steady_clock::time_point start = steady_clock::now();
  WEFT_RETURN_IF_ERROR(work());
  int64_t each =
      nanoseconds(steady_clock::now() - start).count() / std::ssize(steps);
  for (int64_t i = 0; i < std::ssize(steps); ++i)
    times->push_back({steps[i], date.count() + i * each, each});
  return absl::OkStatus();
}

std::string StepRunner::describeNow(const Step &step) const {
  return absl::StrCat("the ", describe(executable, step), ", in call ", calls,
                      " of ", executable.name);
}

void *StepRunner::addressOf(const BufferRef &buffer, int64_t device) const {
  using enum BufferRef::Space;
  const Frame &frame = frames[device];
  bool isPort = buffer.space == Input || buffer.space == Output;
  void *start = buffer.space == Input    ? frame.inputs[buffer.position]
                : buffer.space == Output ? frame.outputs[buffer.position]
                : buffer.space == Arena  ? frame.arena
                                         : constantsOn(device);
  int64_t offset = isPort ? 0 : buffer.position;
  if (!buffer.strides.empty())
    offset += loopOffsetOf(buffer, executable.stageOf(local.first + device));
  return static_cast<std::byte *>(start) + offset;
}

int64_t StepRunner::loopOffsetOf(const BufferRef &buffer, int stage) const {
  const std::vector<int64_t> &counters = states[stage].counter.counters();
  int64_t offset = 0;
  for (size_t depth = 0;
       depth < std::min(buffer.strides.size(), counters.size()); ++depth)
    offset += buffer.strides[depth] * (depth == 0 && buffer.slots > 0
                                           ? counters[0] % buffer.slots
                                           : counters[depth]);
  return offset;
}

void StepRunner::appendBuffers(const Step &step, int64_t device,
                               std::vector<void *> &table) const {
  for (const auto *buffers : {&step.operands, &step.results})
    for (const BufferRef &buffer : *buffers)
      table.push_back(addressOf(buffer, device));
}

} // namespace weft
