// What mpirun and srun tell a process through its environment.

#ifndef WEFT_RUNTIME_MPI_LAUNCHER_H
#define WEFT_RUNTIME_MPI_LAUNCHER_H

#include "weft/Runtime/Processes.h"

#include <cstdlib>

namespace weft::mpi {

inline int firstNumberOf(std::initializer_list<const char *> names,
                         int otherwise) {
  for (const char *name : names)
    if (const char *text = std::getenv(name))
      return int(
          std::clamp<long>(std::strtol(text, nullptr, 10), otherwise, 1 << 24));
  return otherwise;
}

inline int launchedCount() {
  return firstNumberOf(
      {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, 1);
}

inline Processes::Seat launchedSeat() {
  return {firstNumberOf({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                         "SLURM_LOCALID"},
                        0),
          firstNumberOf({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                         "SLURM_STEP_TASKS_PER_NODE"},
                        1)};
}

} // namespace weft::mpi

#endif // WEFT_RUNTIME_MPI_LAUNCHER_H
