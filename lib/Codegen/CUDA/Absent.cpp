// In place of the GPU's toolchain, in a build without the CUDA toolkit.

#include "Toolchain.h"
#include "weft/Codegen/EmitExecutable.h"

namespace weft::ir {

absl::Status checkGpuToolchain() {
  return absl::FailedPreconditionError(
      "this Weft was built for CPUs only\n  help: install the CUDA toolkit, "
      "and build it again");
}

int gpuToolchainVersion() { return 0; }

int gpu::driverVersion() { return 0; }

gpu::PtxJob gpu::compileCuda(const std::string &, const std::string &,
                             const std::string &) {
  return [](const std::string &) { return checkGpuToolchain(); };
}

gpu::PtxJob gpu::compileMlir(ModuleOp) { return compileCuda("", ""); }

} // namespace weft::ir
