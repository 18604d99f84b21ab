// What mpirun and srun tell a process through its environment.

#ifndef WEFT_RUNTIME_MPI_LAUNCHER_H
#define WEFT_RUNTIME_MPI_LAUNCHER_H

#include "weft/Runtime/Processes.h"

namespace weft::mpi {

/// 1 without a launcher.
int launchedCount();

/// Nothing if the launcher does not say.
std::optional<Processes::LocalRank> launchedLocalRank();

/// The launcher's processes, which fail with `why` when they must communicate.
std::shared_ptr<Processes> strangers(absl::Status why);

} // namespace weft::mpi

#endif // WEFT_RUNTIME_MPI_LAUNCHER_H
