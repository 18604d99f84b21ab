// Collective steps as calls to NCCL.

#ifndef WEFT_RUNTIME_CUDA_COLLECTIVES_H
#define WEFT_RUNTIME_CUDA_COLLECTIVES_H

#include "DeviceSet.h"

namespace weft::cuda {

/// The devices that must share a communicator for the step.
DeviceSet::Groups groupsOf(const CollectiveStep &step, int64_t devices);
DeviceSet::Groups groupOfAll(int64_t devices);

/// Makes one device's calls, inside a group. The step must have been through
/// --weft-legalize-collectives.
absl::Status callNccl(const CollectiveStep &step, int64_t device,
                      int64_t devices, const void *operand, void *result,
                      ncclComm_t communicator, CUstream stream);

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_COLLECTIVES_H
