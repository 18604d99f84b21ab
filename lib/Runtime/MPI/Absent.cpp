// The processes of a build without MPI.

#include "Launcher.h"
#include "weft/Runtime/MPI/Join.h"

namespace weft {

std::shared_ptr<Processes> joinProcesses(const ProcessOptions &options) {
  if (!options.join)
    return std::make_shared<Processes>();
  return mpi::strangers(absl::FailedPreconditionError(
      "this Weft was built without MPI\n  help: install it and build again, or "
      "run one process"));
}

} // namespace weft
