// Finds the CPU's kernel for a CallStep by its name. Each file in Calls/ holds
// the kernel of one library op.

#ifndef WEFT_RUNTIME_CPU_CALL_H
#define WEFT_RUNTIME_CPU_CALL_H

#include "KernelDispatch.h"
#include "weft/Executable/HostFunction.h"

namespace weft::cpu {

/// What a call's kernel has to work with.
struct Machine {
  /// How many each device can count on.
  int threads;
  const KernelDispatch &kernels;
};

/// The routine refers to `call` and `functions`.
absl::StatusOr<Routine> prepareCall(const CallStep &call,
                                    const Machine &machine,
                                    const HostFunctions &functions);

/// The error for a call whose types or options do not suit its kernel.
absl::Status unsuited(const CallStep &call);

#define WEFT_ENTRY(Stem, name)                                                 \
  absl::StatusOr<Routine> prepare##Stem(const CallStep &call,                  \
                                        const Machine &machine);
#include "Entries.inc"
#undef WEFT_ENTRY

/// Shares out the rows of the first operand, which run along its last
/// dimension. `costPerElement` is a rough count of instructions.
Routine forEachRow(const CallStep &call, int threads, int64_t costPerElement,
                   std::function<void(const Task &, int64_t row)> body);

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_CALL_H
