// Optimizers made of others: `chain({clipping(1), AdamW({})})`.

#ifndef WEFT_OPTIM_COMBINATORS_H
#define WEFT_OPTIM_COMBINATORS_H

#include "weft/Optim/Optimizer.h"

namespace weft {

/// Each works on what the one before it gave.
Optimizer chain(std::vector<Optimizer> parts);

/// Scales the updates down if their global norm is above `limit`.
Optimizer clipping(double limit);

/// Runs `inner` at every `count`-th call, on the mean of the gradients since
/// the last time. That mean is kept in at least f32.
Optimizer multiSteps(Optimizer inner, int count);

/// Changes neither parameters nor the state of `inner` at a step whose
/// gradients hold a NaN or an infinity. The slot "skipped" counts those steps.
Optimizer skipNonFinite(Optimizer inner);

/// Gives each parameter to the first optimizer whose pattern matches its path:
/// `byPattern({{"embedding.*", Sgd({})}, {"*", AdamW({})}})`. Each parameter
/// needs a match.
Optimizer byPattern(std::vector<std::pair<std::string, Optimizer>> parts);

/// Freezes the parameters whose path matches a pattern, for `inner` and for all
/// that follows it in a chain. They get no state, and unless something else
/// uses their gradients, those are never computed or sent.
Optimizer freezing(Optimizer inner, std::vector<std::string> patterns);

struct LossScaleOptions {
  double initial = 1 << 15;
  /// The scale is multiplied by `factor` after this many finite steps in a row,
  /// and divided by it, down to 1, at a step that is not finite.
  int interval = 2000;
  double factor = 2;
  /// What the names of the inner optimizer's slots start with. If it is empty,
  /// a checkpoint can be restored with or without the scaling.
  std::string scope = "inner";
};

/// For f16. Multiply the loss by `lossScale(state.optimizer)`; this divides the
/// gradients by it, skips the steps that overflowed, and adjusts it.
Optimizer dynamicLossScaling(Optimizer inner,
                             const LossScaleOptions &options = {});
Tensor lossScale(const OptimizerState &state, Site site = {});

} // namespace weft

#endif // WEFT_OPTIM_COMBINATORS_H
