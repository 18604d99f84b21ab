// The kernels of one executable.

#ifndef WEFT_CODEGEN_CPU_KERNELSET_H
#define WEFT_CODEGEN_CPU_KERNELSET_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/HostCode.h"

#include <map>

namespace weft::ir::cpu {

class KernelSet {
public:
  explicit KernelSet(MLIRContext *context);

  /// The number of the fusion's kernel. Equal fusions, such as those of a
  /// model's layers, share one.
  int add(FusionOp fusion);

  FailureOr<HostCode> compile(const std::string &instructionSet);

private:
  mlir::OwningOpRef<ModuleOp> module;
  std::vector<HostKernel> kernels;
  std::map<std::vector<uintptr_t>, int> numbers;
};

} // namespace weft::ir::cpu

#endif // WEFT_CODEGEN_CPU_KERNELSET_H
