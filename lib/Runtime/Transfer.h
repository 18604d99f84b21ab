#ifndef WEFT_RUNTIME_TRANSFER_H
#define WEFT_RUNTIME_TRANSFER_H

#include "weft/Runtime/DeviceTensor.h"
#include "weft/Support/HostTensor.h"

namespace weft {

/// Fills each shard of `tensor` with its part of `whole`.
absl::Status upload(const HostTensor &whole, DeviceTensor &tensor);

} // namespace weft

#endif // WEFT_RUNTIME_TRANSFER_H
