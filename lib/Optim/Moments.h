// What the optimizers with a rate and running means share.

#ifndef WEFT_OPTIM_MOMENTS_H
#define WEFT_OPTIM_MOMENTS_H

#include "weft/Optim/Schedule.h"
#include "weft/Trace/Math.h"

#include <cmath>

namespace weft {

inline Tensor rateAt(const Schedule &schedule, const Tensor &count) {
  Tensor rate = schedule(count);
  return rate.rank() == 0
             ? rate
             : Tensor::invalid("expected a scalar learning rate, but found " +
                               toString(rate.type()));
}

/// 1 - beta^steps, without the cancellation.
inline Tensor biasOf(double beta, const Tensor &steps) {
  return -expm1(steps * std::log(beta));
}

/// The unbiased mean, were the next gradient to be like the last.
inline Tensor lookAhead(const Tensor &mean, const Tensor &gradient, double beta,
                        const Tensor &steps) {
  return beta / biasOf(beta, steps + 1) * mean +
         (1 - beta) / biasOf(beta, steps) * gradient;
}

} // namespace weft

#endif // WEFT_OPTIM_MOMENTS_H
