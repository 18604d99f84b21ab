// Describes a program's arguments, results and named values to the runtime.

#ifndef WEFT_CODEGEN_PORTS_H
#define WEFT_CODEGEN_PORTS_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/Executable.h"

namespace weft::ir {

/// `functions` are the stages', each of which has its own parts of them.
LogicalResult describePorts(ArrayRef<FuncOp> functions, Executable &executable);

} // namespace weft::ir

#endif // WEFT_CODEGEN_PORTS_H
