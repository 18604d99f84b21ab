// NCCL connects, and takes its memory, at the first use of each algorithm and
// peer. A program makes those first uses when it loads, so that they neither
// meet a GPU that its arena has filled, nor stall an abort in a later step.

#ifndef WEFT_RUNTIME_CUDA_WARMUP_H
#define WEFT_RUNTIME_CUDA_WARMUP_H

#include "DeviceSet.h"

namespace weft::cuda {

/// Connects the executable's communicators. Runs each kind and size of its
/// collectives, and each pair of its sends, once on zeros and one at a time.
absl::Status warmUp(const std::shared_ptr<DeviceSet> &deviceSet,
                    const Executable &executable, DeviceRange local);

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_WARMUP_H
