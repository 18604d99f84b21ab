// Runs a step's candidates on made-up operands, to compare and time them.

#ifndef WEFT_RUNTIME_CUDA_AUTOTUNER_CANDIDATERUNNER_H
#define WEFT_RUNTIME_CUDA_AUTOTUNER_CANDIDATERUNNER_H

#include "CUDA/GpuMemory.h"
#include "CUDA/Launcher.h"

namespace weft::cuda {

/// Uses the first GPU, and memory of its own.
class CandidateRunner {
public:
  CandidateRunner(std::shared_ptr<DeviceSet> deviceSet, Launcher &launcher,
                  const Step &step)
      : deviceSet(std::move(deviceSet)), launcher(launcher), step(step),
        plan(launcher.code.plans[step.plan]) {}
  ~CandidateRunner();

  /// Makes up the operands, and notes what `reference` makes of them.
  absl::Status start(Candidate reference);
  absl::StatusOr<bool> agrees(Candidate candidate);
  /// Returns the shortest of a few runs. The candidate must have run before.
  absl::StatusOr<float> milliseconds(Candidate candidate);

private:
  /// For each of the plan's answers, all or some of its elements.
  using Answers = std::vector<std::vector<double>>;

  absl::Status allocateBuffers();
  absl::StatusOr<Answers> answersOf(Candidate candidate);

  std::shared_ptr<DeviceSet> deviceSet;
  Launcher &launcher;
  const Step &step;
  const KernelChoices &plan;
  std::vector<std::unique_ptr<GpuBuffer>> memory;
  std::vector<void *> buffers;
  Answers expected;
  CUevent before = nullptr, after = nullptr;
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_AUTOTUNER_CANDIDATERUNNER_H
