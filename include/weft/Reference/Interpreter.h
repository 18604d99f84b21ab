// What a program means: the oracle that compiled code is tested against. It is
// slow on purpose, and shares no arithmetic with the code generator.

#ifndef WEFT_REFERENCE_INTERPRETER_H
#define WEFT_REFERENCE_INTERPRETER_H

#include "weft/Dialect/Program.h"
#include "weft/Support/HostTensor.h"

namespace weft::ir {

/// Runs a global program that has no weft.grad, ignoring its shardings. Each op
/// is computed in f64 and rounded to its dtype. The inputs must have the
/// function's argument types.
FailureOr<std::vector<HostTensor>> interpret(FuncOp function,
                                             ArrayRef<HostTensor> inputs);

} // namespace weft::ir

#endif // WEFT_REFERENCE_INTERPRETER_H
