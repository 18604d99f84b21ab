#include "LibraryMatmul.h"

#include <bit>

namespace weft::cuda {

LibraryMatmul::~LibraryMatmul() {
  for (cublasLtMatrixLayout_t layout : layouts)
    if (layout)
      blas().cublasLtMatrixLayoutDestroy(layout);
  if (preference)
    blas().cublasLtMatmulPreferenceDestroy(preference);
  if (operation)
    blas().cublasLtMatmulDescDestroy(operation);
}

absl::Status LibraryMatmul::openHandle() {
  if (!gpu.blasWorkspace) {
    WEFT_CU(cuMemAlloc(&gpu.blasWorkspace, workspaceBytes()));
    gpu.atClose([start = gpu.blasWorkspace] { driver().cuMemFree(start); });
  }
  if (!gpu.blasHandle) {
    WEFT_BLAS(cublasLtCreate(&gpu.blasHandle));
    gpu.atClose([handle = gpu.blasHandle] { blas().cublasLtDestroy(handle); });
  }
  return absl::OkStatus();
}

/// The one stride that stands for all the batch dimensions, if there is one.
static std::optional<int64_t> batchStride(const MatmulStep &step,
                                          const MatmulStep::Strides &strides) {
  for (size_t d = 1; d < step.batch.size(); ++d)
    if (strides.batch[d - 1] != strides.batch[d] * step.batch[d])
      return std::nullopt;
  return step.batch.empty() ? 0 : strides.batch.back();
}

absl::StatusOr<bool> LibraryMatmul::prepare(const MatmulStep &step,
                                            int alignment) {
  int64_t batch = Shape(step.batch).elements();
  if (std::max({batch, step.m, step.n, step.k}) > INT32_MAX)
    return false;
  WEFT_RETURN_IF_ERROR(openHandle());
  WEFT_BLAS(
      cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));

  cudaDataType_t type = step.operandType == DType::BF16  ? CUDA_R_16BF
                        : step.operandType == DType::F16 ? CUDA_R_16F
                                                         : CUDA_R_32F;
  struct Matrix {
    const MatmulStep::Strides &strides;
    int64_t rows, columns;
    cudaDataType_t type;
  };
  for (size_t i = 0;
       const Matrix &matrix : {Matrix{step.rhs, step.k, step.n, type},
                               {step.lhs, step.m, step.k, type},
                               {step.result, step.m, step.n, CUDA_R_32F}}) {
    std::optional<int64_t> stride = batchStride(step, matrix.strides);
    if (!stride)
      return false;
    bool isRowMajor = matrix.strides.column == 1;
    auto count = int32_t(batch);
    cublasLtMatrixLayout_t &layout = layouts[i];
    WEFT_BLAS(cublasLtMatrixLayoutCreate(
        &layout, matrix.type, isRowMajor ? matrix.columns : matrix.rows,
        isRowMajor ? matrix.rows : matrix.columns,
        isRowMajor ? matrix.strides.row : matrix.strides.column));
    WEFT_BLAS(cublasLtMatrixLayoutSetAttribute(
        layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
    WEFT_BLAS(cublasLtMatrixLayoutSetAttribute(
        layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &*stride,
        sizeof *stride));
    int32_t transpose = isRowMajor ? CUBLAS_OP_N : CUBLAS_OP_T;
    if (i++ < 2)
      WEFT_BLAS(cublasLtMatmulDescSetAttribute(
          operation,
          i == 1 ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB,
          &transpose, sizeof transpose));
  }
  return chooseAlgorithm(alignment);
}

absl::StatusOr<bool> LibraryMatmul::chooseAlgorithm(uint32_t alignment) {
  WEFT_BLAS(cublasLtMatmulPreferenceCreate(&preference));
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
    WEFT_BLAS(cublasLtMatmulPreferenceSetAttribute(preference, what, &value,
                                                   sizeof value));
    return absl::OkStatus();
  };
  WEFT_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                              uint64_t(workspaceBytes())));
  // The other schemes add partial sums in any order.
  WEFT_RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)));
  for (auto what : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    WEFT_RETURN_IF_ERROR(prefer(what, alignment));

  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  cublasStatus_t status = blas().cublasLtMatmulAlgoGetHeuristic(
      gpu.blasHandle, operation, layouts[0], layouts[1], layouts[2], layouts[2],
      preference, 1, &best, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED)
    return false;
  WEFT_RETURN_IF_ERROR(check(status, "cublasLtMatmulAlgoGetHeuristic"));
  algorithm = best.algo;
  return count > 0 && best.state == CUBLAS_STATUS_SUCCESS;
}

absl::Status LibraryMatmul::run(const void *lhs, const void *rhs,
                                void *result) const {
  const float one = 1, zero = 0;
  WEFT_BLAS(cublasLtMatmul(
      gpu.blasHandle, operation, &one, rhs, layouts[0], lhs, layouts[1], &zero,
      result, layouts[2], result, layouts[2], &algorithm,
      std::bit_cast<void *>(gpu.blasWorkspace), workspaceBytes(), gpu.compute));
  return absl::OkStatus();
}

} // namespace weft::cuda
