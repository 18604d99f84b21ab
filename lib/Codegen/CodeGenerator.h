// What turns a program's steps into code for one target.

#ifndef WEFT_CODEGEN_CODEGENERATOR_H
#define WEFT_CODEGEN_CODEGENERATOR_H

#include "weft/Codegen/EmitExecutable.h"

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
std::unique_ptr<CodeGenerator> createGpuGenerator(TargetAttr target,
                                                  const CodeOptions &options);
/// Leaves the steps as a GPU's would be, but with no code.
std::unique_ptr<CodeGenerator> createNoGenerator();

} // namespace weft::ir

#endif // WEFT_CODEGEN_CODEGENERATOR_H
