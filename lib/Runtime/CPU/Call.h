// Finds the CPU's kernel for a CallStep by its name. Each file in Calls/ holds
// the kernel of one library op.

#ifndef WEFT_RUNTIME_CPU_CALL_H
#define WEFT_RUNTIME_CPU_CALL_H

#include "Routine.h"
#include "weft/Executable/HostFunction.h"

namespace weft::cpu {

/// `threads` is how many threads each device can count on. The routine refers
/// to `call` and `functions`.
absl::StatusOr<Routine> prepareCall(const CallStep &call, int threads,
                                    const HostFunctions &functions);

/// Each returns nothing if the call's types or options do not suit its kernel.
#define WEFT_ENTRY(Stem, name)                                                 \
  std::optional<Routine> prepare##Stem(const CallStep &call, int threads);
#include "Entries.inc"
#undef WEFT_ENTRY

/// Shares out the rows of the first operand, which run along its last
/// dimension. `costPerElement` is a rough count of instructions.
Routine forEachRow(const CallStep &call, int threads, int64_t costPerElement,
                   std::function<void(const Task &, int64_t row)> body);

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_CALL_H
