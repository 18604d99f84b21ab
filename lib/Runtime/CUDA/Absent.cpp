// The back end of a build without the CUDA toolkit.

#include "weft/Runtime/Backend.h"
#include "weft/Runtime/CUDA/CudaBackend.h"

namespace weft {
namespace {

class AbsentBackend final : public Backend {
public:
  using Backend::Backend;

  Target target() const override { return Target::Cuda; }
  bool owns(const Buffer &) const override { return false; }
  absl::StatusOr<Devices> open(int64_t) override { return refusal; }
  absl::StatusOr<std::unique_ptr<Buffer>> allocate(int64_t, int64_t) override {
    return refusal;
  }
  absl::StatusOr<std::unique_ptr<Program>> load(const Executable &,
                                                DeviceRange) override {
    return refusal;
  }

private:
  absl::Status refusal = absl::FailedPreconditionError(
      "this Weft was built for CPUs only\n  help: install the CUDA toolkit, "
      "and build it again");
};

} // namespace

std::shared_ptr<Backend>
createCudaBackend(const CudaOptions &, const DiagnosticSink &,
                  const std::shared_ptr<Processes> &processes) {
  return std::make_shared<AbsentBackend>(processes);
}

} // namespace weft
