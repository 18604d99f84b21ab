// Turns a lowered program into an executable.

#ifndef WEFT_CODEGEN_EMITEXECUTABLE_H
#define WEFT_CODEGEN_EMITEXECUTABLE_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/Executable.h"

namespace weft::ir {

/// The function must have been through --weft-lower. `instructionSet` is one
/// that hostInstructionSet() could name.
FailureOr<Executable> emitExecutable(FuncOp function,
                                     const std::string &instructionSet);

} // namespace weft::ir

#endif // WEFT_CODEGEN_EMITEXECUTABLE_H
