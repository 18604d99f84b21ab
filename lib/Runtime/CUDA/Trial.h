// Runs a step's routines on made-up operands, to compare and time them.

#ifndef WEFT_RUNTIME_CUDA_TRIAL_H
#define WEFT_RUNTIME_CUDA_TRIAL_H

#include "GpuMemory.h"
#include "Launcher.h"

namespace weft::cuda {

/// Uses the first GPU, and memory of its own.
class Trial {
public:
  Trial(std::shared_ptr<Machine> machine, Launcher &launcher, const Step &step)
      : machine(std::move(machine)), launcher(launcher), step(step),
        plan(launcher.code.plans[step.plan]) {}
  ~Trial();

  /// Call it first. Both routines must have been prepared.
  absl::StatusOr<bool> routinesAgree();
  /// The shortest of a few runs.
  absl::StatusOr<float> milliseconds(int routine);

private:
  absl::Status fillOperands();
  /// For each answer, all or some of its elements.
  absl::StatusOr<std::vector<std::vector<double>>> answersOf(int routine);

  std::shared_ptr<Machine> machine;
  Launcher &launcher;
  const Step &step;
  const GpuPlan &plan;
  std::vector<std::unique_ptr<GpuBuffer>> memory;
  std::vector<void *> buffers;
  CUevent start = nullptr, end = nullptr;
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_TRIAL_H
