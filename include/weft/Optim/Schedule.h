// Learning rates that change as training goes.

#ifndef WEFT_OPTIM_SCHEDULE_H
#define WEFT_OPTIM_SCHEDULE_H

#include "weft/Trace/Tensor.h"

#include <functional>

namespace weft {

/// A number, a scalar tensor such as an argument of the step, or a function of
/// the number of updates made so far, which it gets as an f32.
class Schedule {
public:
  Schedule(double value);
  Schedule(const Tensor &value);
  template <std::invocable<const Tensor &> Fn>
  Schedule(Fn fn) : fn(std::move(fn)) {}

  Tensor operator()(const Tensor &step) const {
    return fn(step.astype(DType::F32));
  }

private:
  std::function<Tensor(const Tensor &)> fn;
};

/// Rises in equal steps to `peak`, which update number `warmup` uses, then
/// falls to `end` once `steps` updates are made, and stays there.
struct Decay {
  double peak = 1e-3;
  int64_t warmup = 0;
  int64_t steps = 1;
  double end = 0;
};

Schedule cosineSchedule(const Decay &decay);
Schedule linearSchedule(const Decay &decay);
/// Stays at the peak, and falls in a line over only the last `decaySteps`.
Schedule warmupStableDecaySchedule(const Decay &decay, int64_t decaySteps);
/// Rises as a Decay does, and then stays.
Schedule constantSchedule(double peak, int64_t warmup = 0);

} // namespace weft

#endif // WEFT_OPTIM_SCHEDULE_H
