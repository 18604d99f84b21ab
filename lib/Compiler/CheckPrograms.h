// Builds the programs that compare users' kernels with their ops' bodies.

#ifndef WEFT_COMPILER_CHECKPROGRAMS_H
#define WEFT_COMPILER_CHECKPROGRAMS_H

#include "weft/Dialect/Program.h"
#include "weft/Support/Diagnostic.h"

namespace weft::ir {

struct CheckProgram {
  std::string op;
  SourceLocation location;
  /// It is for one device, and needs no preparing. KernelCheck::program says
  /// what it does.
  mlir::OwningOpRef<ModuleOp> module;
};

/// Returns one for each distinct kernel and shape that the partitioned `module`
/// will run on its target.
std::vector<CheckProgram> buildCheckPrograms(ModuleOp module,
                                             bool isDeterministic);

} // namespace weft::ir

#endif // WEFT_COMPILER_CHECKPROGRAMS_H
