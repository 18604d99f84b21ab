// In place of the GPU's code generator, in a build without the CUDA toolkit.

#include "../CodeGenerator.h"
#include "weft/Codegen/EmitExecutable.h"

namespace weft::ir {

absl::Status checkGpuToolchain() {
  return absl::FailedPreconditionError(
      "this Weft was built for CPUs only\n  help: install the CUDA toolkit, "
      "and build it again");
}

int gpuToolchainVersion() { return 0; }

std::unique_ptr<CodeGenerator> createGpuGenerator(bool) {
  llvm_unreachable("checkGpuToolchain has refused");
}

} // namespace weft::ir
