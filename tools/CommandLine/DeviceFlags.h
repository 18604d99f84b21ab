// The flags of the tools that run programs.

#ifndef WEFT_TOOLS_COMMANDLINE_DEVICEFLAGS_H
#define WEFT_TOOLS_COMMANDLINE_DEVICEFLAGS_H

#include "weft/Runtime/CUDA/CudaBackend.h"

namespace weft::tools {

struct DeviceFlags {
  int threads = 0;
  CudaOptions cuda;
};

/// Without GPUs, a flag for them draws a warning.
absl::StatusOr<DeviceFlags> readDeviceFlags(bool hasGpus);

} // namespace weft::tools

#endif // WEFT_TOOLS_COMMANDLINE_DEVICEFLAGS_H
