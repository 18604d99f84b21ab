// The two ways to PTX: from CUDA C++ through NVRTC, and from MLIR through LLVM
// and libdevice.

#ifndef WEFT_CODEGEN_CUDA_TOOLCHAIN_H
#define WEFT_CODEGEN_CUDA_TOOLCHAIN_H

#include "PlanBuilder.h"

namespace weft::ir::gpu {

/// The oldest driver that reads what these make.
int driverVersion();

/// `config` is the text of the "Config.h" that `file` includes. The file's own
/// text is `source` or, if that is empty, in Kernels/.
PtxJob compileCuda(const std::string &file, const std::string &config,
                   const std::string &source = {});

/// `module` holds one kernel, and is used up.
PtxJob compileMlir(ModuleOp module);

std::string libdevicePath();

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_CUDA_TOOLCHAIN_H
