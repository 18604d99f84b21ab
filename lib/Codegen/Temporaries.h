// Notes between which steps each part of the arena is in use, for reports.

#ifndef WEFT_CODEGEN_TEMPORARIES_H
#define WEFT_CODEGEN_TEMPORARIES_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/Executable.h"

namespace weft::ir {

/// The steps from `first` to `last` are an op's, with those of its regions.
struct StepRange {
  int64_t first = 0, last = 0;
};

std::vector<Temporary>
listTemporaries(FuncOp function, const DenseMap<Operation *, StepRange> &steps,
                const DenseMap<Value, BufferRef> &buffers);

} // namespace weft::ir

#endif // WEFT_CODEGEN_TEMPORARIES_H
