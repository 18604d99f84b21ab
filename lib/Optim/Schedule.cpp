#include "weft/Optim/Schedule.h"

#include "weft/Trace/Creation.h"

#include <numbers>

namespace weft {

Schedule::Schedule(double value)
    : fn([=](const Tensor &) { return full({}, value, DType::F64); }) {}

Schedule::Schedule(const Tensor &value)
    : fn([=](const Tensor &) { return value; }) {}

/// `remaining` falls from 1 to 0 as its argument goes from 0 to 1.
static Schedule warmUpThen(const Decay &decay,
                           Tensor (*remaining)(const Tensor &)) {
  return [=](const Tensor &step) {
    Tensor progress =
        clamp((step - decay.warmup) /
                  std::max<int64_t>(decay.steps - decay.warmup, 1),
              0, 1);
    Tensor rising =
        decay.peak * (step + 1) / std::max<int64_t>(decay.warmup, 1);
    return where(step < decay.warmup, rising,
                 decay.end + (decay.peak - decay.end) * remaining(progress));
  };
}

Schedule cosineSchedule(const Decay &decay) {
  return warmUpThen(decay, [](const Tensor &progress) {
    return 0.5 * (1 + cos(std::numbers::pi * progress));
  });
}

Schedule linearSchedule(const Decay &decay) {
  return warmUpThen(decay, [](const Tensor &progress) { return 1 - progress; });
}

} // namespace weft
