// Copies between the host and the shards of device tensors.

#ifndef WEFT_RUNTIME_TRANSFER_H
#define WEFT_RUNTIME_TRANSFER_H

#include "weft/Runtime/DeviceTensor.h"

namespace weft {

/// Fills each shard of `tensor`. Replicas are read once.
absl::Status upload(const BoxReader &read, DeviceTensor &tensor);
absl::Status upload(const HostTensor &whole, DeviceTensor &tensor);

/// Brings each process the boxes of `tensor` that `wantedBy` lists for it, and
/// returns this one's.
absl::StatusOr<std::vector<HostTensor>>
fetchBoxes(const DeviceTensor &tensor,
           const std::function<std::vector<Box>(int process)> &wantedBy);

} // namespace weft

#endif // WEFT_RUNTIME_TRANSFER_H
