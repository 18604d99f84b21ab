// What turns a program's steps into code for one target.

#ifndef WEFT_CODEGEN_CODEGENERATOR_H
#define WEFT_CODEGEN_CODEGENERATOR_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/Executable.h"

namespace weft::ir {

class CodeGenerator {
public:
  virtual ~CodeGenerator() = default;

  /// `op` has just become the executable's last step.
  virtual void add(Operation *op, Executable &executable) = 0;
  virtual LogicalResult finish(Executable &executable) = 0;
};

/// `instructionSet` is one that hostInstructionSet() could name.
std::unique_ptr<CodeGenerator>
createCpuGenerator(MLIRContext *context, const std::string &instructionSet);
std::unique_ptr<CodeGenerator> createGpuGenerator(bool deterministic);

} // namespace weft::ir

#endif // WEFT_CODEGEN_CODEGENERATOR_H
