// MPI, loaded when it is first needed, so that one process runs without it.

#ifndef WEFT_RUNTIME_MPI_LOADER_H
#define WEFT_RUNTIME_MPI_LOADER_H

#include "absl/status/status.h"

#include <mpi.h>

namespace weft::mpi {

/// Whether the program has an MPI of its own, and has initialized it.
bool wasInitialized();

/// Refuses the library and the launcher of another MPI than Weft was built
/// with. What follows needs it to have succeeded.
const absl::Status &load();

void *addressOf(const char *symbol);

} // namespace weft::mpi

/// As in WEFT_MPI(MPI_Comm_rank)(communicator, &rank).
#define WEFT_MPI(name)                                                         \
  [] {                                                                         \
    static void *const address = weft::mpi::addressOf(#name);                  \
    return reinterpret_cast<decltype(&(name))>(address);                       \
  }()

// Open MPI's constants, such as MPI_BYTE, are the addresses of its variables.
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global)                                   \
  reinterpret_cast<type>(WEFT_MPI(global))
#endif

#endif // WEFT_RUNTIME_MPI_LOADER_H
