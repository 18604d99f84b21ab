#include "weft/Optim/Schedule.h"

#include "weft/Trace/Creation.h"

#include <numbers>

namespace weft {

Schedule::Schedule(double value)
    : fn([=](const Tensor &) { return full({}, value, DType::F64); }) {}

Schedule::Schedule(const Tensor &value)
    : fn([=](const Tensor &) { return value; }) {}

/// `remaining` falls from 1 to 0 as its argument goes from 0 to 1, which it
/// does from the update `start` on.
static Schedule warmUpThen(const Decay &decay, int64_t start,
                           Tensor (*remaining)(const Tensor &)) {
  return [=](const Tensor &step) {
    Tensor progress =
        clamp((step - start) / std::max<int64_t>(decay.steps - start, 1), 0, 1);
    Tensor rising =
        decay.peak * (step + 1) / std::max<int64_t>(decay.warmup, 1);
    return where(step < decay.warmup, rising,
                 decay.end + (decay.peak - decay.end) * remaining(progress));
  };
}

Schedule cosineSchedule(const Decay &decay) {
  return warmUpThen(decay, decay.warmup, [](const Tensor &progress) {
    return 0.5 * (1 + cos(std::numbers::pi * progress));
  });
}

Schedule linearSchedule(const Decay &decay) {
  return warmupStableDecaySchedule(decay, decay.steps);
}

Schedule warmupStableDecaySchedule(const Decay &decay, int64_t decaySteps) {
  return warmUpThen(decay, std::max(decay.warmup, decay.steps - decaySteps),
                    [](const Tensor &progress) { return 1 - progress; });
}

Schedule constantSchedule(double peak, int64_t warmup) {
  return linearSchedule({peak, warmup, warmup, peak});
}

} // namespace weft
