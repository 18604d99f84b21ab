// Compiles LLVM IR into an image that runs wherever it is mapped.

#ifndef WEFT_CODEGEN_CPU_MACHINECODE_H
#define WEFT_CODEGEN_CPU_MACHINECODE_H

#include "absl/status/statusor.h"
#include "weft/Executable/HostCode.h"

namespace llvm {
class Module;
}

namespace weft::ir::cpu {

inline std::string kernelSymbol(size_t number) {
  return "kernel" + std::to_string(number);
}

/// `module` defines a function called kernelSymbol(i) for each of `kernels`.
absl::StatusOr<HostCode> compileToImage(llvm::Module &module,
                                        const std::string &instructionSet,
                                        std::vector<HostKernel> kernels);

/// Adds `part`'s image and kernels after those of `code`.
void append(HostCode &code, const HostCode &part);

} // namespace weft::ir::cpu

#endif // WEFT_CODEGEN_CPU_MACHINECODE_H
