// Builds the loops of a fusion's kernel.

#ifndef WEFT_CODEGEN_CPU_KERNELEMITTER_H
#define WEFT_CODEGEN_CPU_KERNELEMITTER_H

#include "weft/Dialect/Program.h"
#include "weft/Dialect/Scalars.h"
#include "weft/Executable/HostCode.h"
#include "weft/Transforms/Epilogue.h"

namespace weft::ir::cpu {

/// Starts a KernelFunction, and leaves the builder inside it.
class KernelEntry {
public:
  KernelEntry(ScalarBuilder &b, const std::string &symbol,
              int32_t firstBuffer = 0);
  Value nextBuffer();

  /// The units to run.
  Value begin, end;

private:
  ScalarBuilder &b;
  Value table;
  int32_t slot;
};

/// Adds a KernelFunction called `symbol` to `module`, in the scf, arith, math,
/// vector and llvm dialects. The kernel's offset is left to fill in.
HostKernel emitKernel(ModuleOp module, FusionOp fusion,
                      const std::string &symbol);
/// The same, for the buffers and units of a MatmulStep's epilogue.
HostKernel emitKernel(ModuleOp module, const Epilogue &epilogue,
                      const std::string &symbol);

} // namespace weft::ir::cpu

#endif // WEFT_CODEGEN_CPU_KERNELEMITTER_H
