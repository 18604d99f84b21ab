#include "ProgramCounter.h"

#include "weft/Support/Status.h"

namespace weft {

void ProgramCounter::start(const ScheduleTask &task) {
  next = task.first;
  ranges.assign(1, {task.first + task.length, 0});
  loops.assign(task.microbatch >= 0, task.microbatch);
}

absl::StatusOr<int64_t> ProgramCounter::advance(const std::vector<Step> &steps,
                                                Reader read) {
  while (!ranges.empty()) {
    int64_t iteration = 0;
    if (next == ranges.back().end) {
      next = ranges.back().resume;
      iteration = ranges.back().iterations;
      ranges.pop_back();
      if (iteration == 0)
        continue;
      loops.pop_back();
    }
    int64_t index = next++;
    const Step &step = steps[index];
    if (const auto *loop = std::get_if<LoopStep>(&step.work)) {
      uint8_t goesOn = iteration < loop->rounds;
      if (!step.operands.empty())
        WEFT_RETURN_IF_ERROR(read(step.operands[0], &goesOn));
      if (goesOn) {
        loops.push_back(loop->reverse ? loop->rounds - 1 - iteration
                                      : iteration);
        ranges.push_back({next + loop->length, index, iteration + 1});
      } else {
        next += loop->length;
      }
    } else if (const auto *branch = std::get_if<BranchStep>(&step.work)) {
      const std::vector<int64_t> &lengths = branch->lengths;
      int32_t chosen = 0;
      WEFT_RETURN_IF_ERROR(read(step.operands[0], &chosen));
      chosen = std::clamp(chosen, 0, int32_t(lengths.size()) - 1);
      int64_t after = std::accumulate(lengths.begin(), lengths.end(), next);
      next = std::accumulate(lengths.begin(), lengths.begin() + chosen, next);
      ranges.push_back({next + lengths[chosen], after});
    } else {
      return index;
    }
  }
  return -1;
}

} // namespace weft
