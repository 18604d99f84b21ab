// Tells a PassObserver of each pass.

#ifndef WEFT_COMPILER_OBSERVATION_H
#define WEFT_COMPILER_OBSERVATION_H

#include "weft/Compiler/PassRecord.h"

#include "mlir/Pass/PassManager.h"

namespace weft::ir {

/// Does nothing if `observer` is empty.
void observe(mlir::PassManager &passes, const PassObserver &observer);

} // namespace weft::ir

#endif // WEFT_COMPILER_OBSERVATION_H
