// The processes of a build without MPI.

#include "Launcher.h"
#include "weft/Runtime/MPI/Join.h"

namespace weft {
namespace {

class Strangers final : public Processes {
  int count() override { return mpi::launchedCount(); }
  absl::Status exchange(uint64_t, absl::Span<const Message>,
                        absl::Span<const Message>) override {
    return absl::FailedPreconditionError(
        "this Weft was built without MPI\n  help: install it and build again, "
        "or run one process");
  }
};

} // namespace

std::shared_ptr<Processes> joinProcesses(const ProcessOptions &options) {
  return options.join && mpi::launchedCount() > 1
             ? std::make_shared<Strangers>()
             : std::make_shared<Processes>();
}

} // namespace weft
