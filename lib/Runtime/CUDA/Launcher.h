// Runs the routines of one executable on one GPU, which must be current.

#ifndef WEFT_RUNTIME_CUDA_LAUNCHER_H
#define WEFT_RUNTIME_CUDA_LAUNCHER_H

#include "LibraryMatmul.h"
#include "weft/Executable/Executable.h"

namespace weft::cuda {

class Launcher {
public:
  Launcher(const GpuCode &code, Gpu &gpu)
      : code(code), gpu(gpu), functions(code.kernels.size()) {}
  /// None of its kernels may still be running.
  ~Launcher();

  /// Loads what the routine needs. False if cuBLASLt cannot do the step.
  absl::StatusOr<bool> prepare(const Step &step, int routine);
  /// `buffers` are the step's operands and then its results.
  absl::Status run(const Step &step, int routine,
                   absl::Span<void *const> buffers);

  const GpuCode &code;
  Gpu &gpu;

private:
  absl::Status load(int kernel);

  std::vector<CUmodule> modules;
  std::vector<CUfunction> functions;
  /// By plan; null where there is no algorithm.
  std::map<int, std::unique_ptr<LibraryMatmul>> matmuls;
  std::vector<uint64_t> parameters;
};

inline const BufferRef &bufferAt(const Step &step, size_t position) {
  return position < step.operands.size()
             ? step.operands[position]
             : step.results[position - step.operands.size()];
}

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_LAUNCHER_H
