#include "StepRunner.h"

#include "weft/Executable/Summary.h"

#include "weft/Support/Status.h"

#include <chrono>

namespace weft {

absl::Status StepRunner::runSteps(absl::Span<const Frame> allFrames,
                                  std::vector<StepTime> *allTimes) {
  ++calls;
  frames = allFrames;
  times = allTimes;
  counters.clear();
  if (times)
    WEFT_RETURN_IF_ERROR(settle());
  return runRange(0, executable.steps.size());
}

absl::Status StepRunner::runRange(size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) {
    const Step &step = executable.steps[i];
    if (const auto *loop = std::get_if<LoopStep>(&step.work)) {
      WEFT_RETURN_IF_ERROR(runLoop(i, *loop));
      i += loop->length;
    } else if (const auto *branch = std::get_if<BranchStep>(&step.work)) {
      int32_t skip = 0;
      WEFT_RETURN_IF_ERROR(readControl(step.operands[0], &skip));
      skip = std::clamp(skip, 0, int32_t(branch->lengths.size()) - 1);
      for (int64_t length : branch->lengths) {
        if (skip-- == 0)
          WEFT_RETURN_IF_ERROR(runRange(i + 1, i + 1 + length));
        i += length;
      }
    } else {
      WEFT_RETURN_IF_ERROR(times ? runTimed(i) : runStep(i));
    }
  }
  return absl::OkStatus();
}

absl::Status StepRunner::runLoop(size_t index, const LoopStep &loop) {
  const std::vector<BufferRef> &condition = executable.steps[index].operands;
  for (int64_t round = 0;; ++round) {
    uint8_t goesOn = round < loop.rounds;
    if (!condition.empty())
      WEFT_RETURN_IF_ERROR(readControl(condition[0], &goesOn));
    if (!goesOn)
      return absl::OkStatus();
    counters.push_back(loop.reverse ? loop.rounds - 1 - round : round);
    WEFT_RETURN_IF_ERROR(runRange(index + 1, index + 1 + loop.length));
    counters.pop_back();
  }
}

absl::Status StepRunner::runTimed(size_t index) {
  using namespace std::chrono;
  nanoseconds date = system_clock::now().time_since_epoch();
  steady_clock::time_point start = steady_clock::now();
  WEFT_RETURN_IF_ERROR(runStep(index));
  WEFT_RETURN_IF_ERROR(settle());
  times->push_back({int64_t(index), date.count(),
                    nanoseconds(steady_clock::now() - start).count()});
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
  for (size_t depth = 0;
       depth < std::min(buffer.strides.size(), counters.size()); ++depth)
    offset += buffer.strides[depth] * counters[depth];
  return static_cast<std::byte *>(start) + offset;
}

void StepRunner::appendBuffers(const Step &step, int64_t device,
                               std::vector<void *> &table) const {
  for (const auto *buffers : {&step.operands, &step.results})
    for (const BufferRef &buffer : *buffers)
      table.push_back(addressOf(buffer, device));
}

} // namespace weft
