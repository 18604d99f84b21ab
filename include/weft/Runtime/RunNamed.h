// Runs an executable once on whole tensors.

#ifndef WEFT_RUNTIME_RUNNAMED_H
#define WEFT_RUNTIME_RUNNAMED_H

#include "weft/Runtime/Runtime.h"
#include "weft/Support/Safetensors.h"

namespace weft {

/// Tensors go by the names of the executable's ports. Spare inputs are ignored.
absl::StatusOr<NamedTensors> runNamed(Runtime &runtime,
                                      const Executable &executable,
                                      const NamedTensors &inputs);

/// The same, but the results stay on the devices, in the order of the outputs.
absl::StatusOr<std::vector<DeviceTensor>>
runOnDevices(Runtime &runtime, const Executable &executable,
             const NamedTensors &inputs);

} // namespace weft

#endif // WEFT_RUNTIME_RUNNAMED_H
