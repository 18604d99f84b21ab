// Compares users' kernels with their ops' definitions.

#ifndef WEFT_RUNTIME_KERNELCHECKS_H
#define WEFT_RUNTIME_KERNELCHECKS_H

#include "weft/Runtime/Runtime.h"

namespace weft {

/// Runs the executable's checks on the first device of `scratch`, which should
/// hold nothing else, so that their memory goes when it does.
absl::Status checkKernels(const Executable &executable, Runtime &scratch);

} // namespace weft

#endif // WEFT_RUNTIME_KERNELCHECKS_H
