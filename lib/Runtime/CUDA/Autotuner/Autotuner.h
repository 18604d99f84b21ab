// Chooses how each step runs, by checking its candidates against a reference
// and timing them.

#ifndef WEFT_RUNTIME_CUDA_AUTOTUNER_AUTOTUNER_H
#define WEFT_RUNTIME_CUDA_AUTOTUNER_AUTOTUNER_H

#include "CUDA/DeviceSet.h"
#include "CUDA/Launcher.h"

namespace weft::cuda {

/// Returns the choice for each of the executable's plans. `launcher` is the
/// first GPU's.
///
/// Replicas must add in the same order to keep the same bits. So if processes
/// share the mesh, all call this, and get process 0's choices or its error.
absl::StatusOr<std::vector<Candidate>>
autotune(const std::shared_ptr<DeviceSet> &deviceSet, Launcher &launcher,
         const Executable &executable, Processes &sharers);

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_AUTOTUNER_AUTOTUNER_H
