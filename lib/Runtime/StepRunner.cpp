#include "StepRunner.h"

#include "weft/Executable/Summary.h"
#include "weft/Support/Status.h"

#include <chrono>

namespace weft {

static absl::StatusOr<std::vector<Event>>
orderOf(const Executable &executable) {
  constexpr double Longest = 1 << 24;
  std::vector<double> counts = runCounts(executable), totals(counts.size() + 1);
  for (size_t i = 0; i < counts.size(); ++i)
    totals[i + 1] = totals[i] + std::min(counts[i], Longest);
  return play(executable, [&](const Turn &turn) {
    return std::ceil((totals[turn.first + turn.length] - totals[turn.first]) /
                     counts[turn.first]);
  });
}

StepRunner::StepRunner(const Executable &executable, DeviceRange local,
                       bool interleaves)
    : executable(executable), local(local),
      interleaves(interleaves && executable.stages.size() > 1),
      lanes(executable.stages.size()), order(orderOf(executable)) {
  for (int64_t device = 0; device < local.count; ++device)
    lanes[executable.stageOf(local.first + device)].devices.push_back(device);
}

absl::Status StepRunner::runSteps(absl::Span<const Frame> allFrames,
                                  std::vector<StepTime> *allTimes) {
  WEFT_RETURN_IF_ERROR(order.status());
  ++calls;
  frames = allFrames;
  times = allTimes;
  now = 0;
  for (Lane &lane : lanes)
    lane.end.reset();
  for (absl::Span<const Event> left = *order; !left.empty();) {
    const Event &event = left[0];
    WEFT_RETURN_IF_ERROR(catchUp(int64_t(event.start)));
    size_t count = 1;
    if (event.receipt) {
      while (count < left.size() && left[count].receipt &&
             left[count].start == event.start)
        ++count;
      WEFT_RETURN_IF_ERROR(exchange(left.first(count)));
    } else if (Lane &lane = lanes[event.stage]; !lane.devices.empty()) {
      lane.cursor.start(event.turn);
      lane.end = int64_t(event.end);
      if (!interleaves)
        WEFT_RETURN_IF_ERROR(advance(event.stage, INT64_MAX));
    }
    left.remove_prefix(count);
  }
  return catchUp(INT64_MAX);
}

/// Runs at most so many more steps of the stage's turn.
absl::Status StepRunner::advance(int stage, int64_t steps) {
  auto read = [&](const BufferRef &buffer, void *to) {
    return readControl(stage, buffer, to);
  };
  for (; steps > 0; --steps) {
    WEFT_ASSIGN_OR_RETURN(int64_t index,
                          lanes[stage].cursor.advance(executable.steps, read));
    if (index < 0) {
      lanes[stage].end.reset();
      return endTurn(stage);
    }
    WEFT_RETURN_IF_ERROR(timed({index}, [&] { return runStep(stage, index); }));
  }
  return absl::OkStatus();
}

absl::Status StepRunner::catchUp(int64_t time) {
  for (bool isBusy = true; isBusy && now < time; ++now) {
    isBusy = false;
    for (int stage = 0; stage < std::ssize(lanes); ++stage)
      if (std::optional<int64_t> end = lanes[stage].end) {
        // A while loop may take more steps than were counted for it.
        WEFT_RETURN_IF_ERROR(advance(stage, now + 1 < *end ? 1 : INT64_MAX));
        isBusy = true;
      }
  }
  now = time;
  return absl::OkStatus();
}

absl::Status StepRunner::exchange(absl::Span<const Event> messages) {
  parcels.clear();
  parcelSteps.clear();
  const Axes &axis = executable.pipeline.axis;
  for (const Event &message : messages) {
    const Turn &receipt = message.receipt.value_or(Turn());
    const Step &send = executable.steps[message.turn.first],
               &receive = executable.steps[receipt.first];
    int target = std::get<SendStep>(send.work).stage;
    lanes[message.stage].cursor.start(message.turn);
    lanes[target].cursor.start(receipt);
    auto addressOn = [&](int64_t device, const BufferRef &buffer) {
      return local.holds(device) ? addressOf(buffer, device - local.first)
                                 : nullptr;
    };
    size_t before = parcels.size();
    for (int64_t own = local.first; local.holds(own); ++own) {
      int64_t sender = deviceAt(message.stage, axis, own),
              receiver = deviceAt(target, axis, own);
      if (own != (local.holds(sender) ? sender : receiver))
        continue;
      for (size_t i = 0; i < send.operands.size(); ++i)
        if (int64_t bytes = send.operands[i].bytes; bytes > 0)
          parcels.push_back({sender, receiver,
                             addressOn(sender, send.operands[i]),
                             addressOn(receiver, receive.results[i]), bytes});
    }
    if (parcels.size() > before)
      parcelSteps.insert(parcelSteps.end(),
                         {message.turn.first, receipt.first});
  }
  if (parcels.empty())
    return absl::OkStatus();
  return timed(parcelSteps, [&] { return deliver(parcels, parcelSteps); });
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
  const std::vector<int64_t> &counters = lanes[stage].cursor.counters();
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
