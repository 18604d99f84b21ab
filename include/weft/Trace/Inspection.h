// A view inside a step. Each function that takes an `x` returns it.

#ifndef WEFT_TRACE_INSPECTION_H
#define WEFT_TRACE_INSPECTION_H

#include "weft/Trace/Tensor.h"

namespace weft {

/// Passes `x` to JitOptions::onTap after each call; without that, it costs
/// nothing. The value is whole, however the step is sharded or cut into
/// microbatches. A scan or vmap around it adds a first dimension, and a branch
/// that does not run gives zeros. A name that is used again gets "#2", "#3" and
/// so on.
Tensor tap(const std::string &name, const Tensor &x, Site site = {});

/// The same for the gradient by `x`, under the name with ".gradient" added. Use
/// it inside the function that is differentiated.
Tensor tapGradient(const std::string &name, const Tensor &x, Site site = {});

/// Says that the running sum `x` is meant to be kept in 16 bits, so that no
/// warning is given.
Tensor acceptRounding(const Tensor &x, Site site = {});

/// Inside jit: adds a warning to the compiler's, as a layer of yours may need
/// to.
void warn(const std::string &message, const std::string &help = "",
          Site site = {});

} // namespace weft

#endif // WEFT_TRACE_INSPECTION_H
