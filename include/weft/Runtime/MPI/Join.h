// Finds the processes that mpirun or srun started.

#ifndef WEFT_RUNTIME_MPI_JOIN_H
#define WEFT_RUNTIME_MPI_JOIN_H

#include "weft/Runtime/Processes.h"
#include "weft/Support/Diagnostic.h"

#include <memory>

namespace weft {

/// This process is alone unless a launcher started several, or the program has
/// initialized MPI. Otherwise MPI is initialized at the first need, and then
/// finalized when the program exits with 0.
std::shared_ptr<Processes> joinProcesses(const ProcessOptions &options = {});

/// A warning if a launcher has bound this process to one core, as mpirun and
/// srun do unless they are told otherwise, though more are there for it.
std::optional<Diagnostic> checkCoreBinding();

} // namespace weft

#endif // WEFT_RUNTIME_MPI_JOIN_H
