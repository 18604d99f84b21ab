// Picks one of a plan's routines.

#ifndef WEFT_RUNTIME_CUDA_CHOICE_H
#define WEFT_RUNTIME_CUDA_CHOICE_H

#include "Launcher.h"
#include "Machine.h"

namespace weft::cuda {

/// The number of the routine for `step`. `launcher` is the first GPU's.
absl::StatusOr<int> chooseRoutine(const std::shared_ptr<Machine> &machine,
                                  Launcher &launcher, const Step &step);

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_CHOICE_H
