// A matmul step, done by cuBLASLt.

#ifndef WEFT_RUNTIME_CUDA_LIBRARYMATMUL_H
#define WEFT_RUNTIME_CUDA_LIBRARYMATMUL_H

#include "Gpu.h"
#include "weft/Executable/Step.h"

namespace weft::cuda {

class LibraryMatmul {
public:
  explicit LibraryMatmul(Gpu &gpu) : gpu(gpu) {}
  LibraryMatmul(const LibraryMatmul &) = delete;
  LibraryMatmul &operator=(const LibraryMatmul &) = delete;
  ~LibraryMatmul();

  /// False if cuBLASLt has no algorithm for the step. Its buffers will start at
  /// multiples of `alignment`.
  absl::StatusOr<bool> prepare(const MatmulStep &step, int alignment);
  absl::Status run(const void *lhs, const void *rhs, void *result) const;

private:
  absl::Status openHandle();
  absl::StatusOr<bool> chooseAlgorithm(uint32_t alignment);
  size_t workspaceBytes() const {
    return size_t(gpu.architecture >= 90 ? 32 : 4) << 20;
  }

  Gpu &gpu;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  /// cuBLASLt is column-major, so it computes result^T = rhs^T lhs^T, and these
  /// are in that order: rhs, lhs, result.
  std::array<cublasLtMatrixLayout_t, 3> layouts{};
  cublasLtMatmulAlgo_t algorithm{};
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_LIBRARYMATMUL_H
