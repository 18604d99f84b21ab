// The stand-in for cuBLASLt: column-major matmuls with f32 sums and results.

#include "Decode.h"
#include "System.h"

#include <algorithm>
#include <cstring>
#include <cublasLt.h>
#include <numeric>

using namespace gpusim;

// NOLINTNEXTLINE(readability-identifier-naming): cublasLt.h names it.
struct cublasLtContext {
  int device;
};

namespace {

struct Operation {
  std::array<int32_t, 2> transposes = {CUBLAS_OP_N, CUBLAS_OP_N};
};

struct Layout {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t stride = 0;

  int64_t width() const { return type == CUDA_R_32F ? 4 : 2; }
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  /// Of A, B, C and D.
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};

template <class T, class Handle>
T &as(Handle handle) {
  return *reinterpret_cast<T *>(handle);
}

template <class T, class Handle>
cublasStatus_t create(Handle *handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &as<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t set(T &field, const void *value, size_t size) {
  if (size != sizeof field)
    return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

/// An operand in floats, with its depth innermost.
std::vector<float> gather(int device, uint64_t start, const Layout &layout,
                          bool depthIsRows) {
  std::vector<float> values(layout.rows * layout.columns);
  for (int64_t j = 0; j < layout.columns; ++j) {
    const uint8_t *column =
        simulation()
            .memory
            .find(device, start + j * layout.leading * layout.width(),
                  layout.rows * layout.width())
            .read();
    for (int64_t i = 0; i < layout.rows; ++i) {
      uint32_t bits = 0;
      std::memcpy(&bits, column + i * layout.width(), layout.width());
      values[depthIsRows ? j * layout.rows + i : i * layout.columns + j] =
          layout.type == CUDA_R_32F
              ? std::bit_cast<float>(bits)
              : decodeHalf(layout.type == CUDA_R_16F ? 'h' : 'n', bits);
    }
  }
  return values;
}

struct Problem {
  Operation operation;
  Layout a, b, d;

  bool isPlain(int i) const { return operation.transposes[i] == CUBLAS_OP_N; }
  int64_t depth() const { return isPlain(0) ? a.columns : a.rows; }

  bool isValid() const {
    return a.type == b.type && d.type == CUDA_R_32F && a.batch == d.batch &&
           b.batch == d.batch && a.leading >= a.rows && b.leading >= b.rows &&
           d.leading >= d.rows && (isPlain(0) ? a.rows : a.columns) == d.rows &&
           (isPlain(1) ? b.columns : b.rows) == d.columns &&
           (isPlain(1) ? b.rows : b.columns) == depth();
  }

  void solve(int device, uint64_t atA, uint64_t atB, uint64_t atD,
             float alpha) const {
    for (int64_t batch = 0; batch < d.batch; ++batch) {
      std::vector left = gather(device, atA + batch * a.stride * a.width(), a,
                                !isPlain(0)),
                  right = gather(device, atB + batch * b.stride * b.width(), b,
                                 isPlain(1));
      for (int64_t j = 0; j < d.columns; ++j) {
        auto *column = reinterpret_cast<float *>(
            simulation()
                .memory
                .find(device, atD + 4 * (batch * d.stride + j * d.leading),
                      4 * d.rows)
                .write());
        for (int64_t i = 0; i < d.rows; ++i)
          column[i] =
              alpha * std::transform_reduce(&left[i * depth()],
                                            &left[i * depth()] + depth(),
                                            &right[j * depth()], 0.F);
      }
    }
  }
};

} // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return currentDevice() < 0 ? CUBLAS_STATUS_NOT_INITIALIZED
                             : create(handle, cublasLtContext{currentDevice()});
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy<cublasLtContext>(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle,
                                        cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F
             ? create(handle, Operation())
             : CUBLAS_STATUS_NOT_SUPPORTED;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy<Operation>(handle);
}
cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                               cublasLtMatmulDescAttributes_t what,
                               const void *value, size_t size) {
  if (what != CUBLASLT_MATMUL_DESC_TRANSA &&
      what != CUBLASLT_MATMUL_DESC_TRANSB)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return set(
      as<Operation>(handle).transposes[what == CUBLASLT_MATMUL_DESC_TRANSB],
      value, size);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create(handle, Layout{type, int64_t(rows), int64_t(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy<Layout>(handle);
}
cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                 cublasLtMatrixLayoutAttribute_t what,
                                 const void *value, size_t size) {
  if (what == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    return set(as<Layout>(handle).batch, value, size);
  return what == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
             ? set(as<Layout>(handle).stride, value, size)
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  return create(handle, Preference());
}
cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy<Preference>(handle);
}
cublasStatus_t
cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                     cublasLtMatmulPreferenceAttributes_t what,
                                     const void *value, size_t size) {
  auto &preference = as<Preference>(handle);
  if (what == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return set(preference.workspace, value, size);
  if (what == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return set(preference.reductions, value, size);
  size_t operand = what - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return operand < 4 ? set(preference.alignments[operand], value, size)
                     : CUBLAS_STATUS_NOT_SUPPORTED;
}

/// The algorithm is the preference: it needs all that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t,
    cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t preference, int,
    cublasLtMatmulHeuristicResult_t *results, int *count) {
  if (handle->device != currentDevice() ||
      !Problem{as<Operation>(operation), as<Layout>(a), as<Layout>(b),
               as<Layout>(d)}
           .isValid())
    return CUBLAS_STATUS_INVALID_VALUE;
  *count = simulation().fault != "no-algorithm";
  *results = {.workspaceSize = as<Preference>(preference).workspace};
  std::memcpy(&results->algo, preference, sizeof(Preference));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
               const void *alpha, const void *a, cublasLtMatrixLayout_t layoutA,
               const void *b, cublasLtMatrixLayout_t layoutB, const void *beta,
               const void *c, cublasLtMatrixLayout_t, void *d,
               cublasLtMatrixLayout_t layoutD,
               const cublasLtMatmulAlgo_t *algorithm, void *workspace,
               size_t workspaceSize, cudaStream_t stream) {
  System &s = simulation();
  std::lock_guard lock(s.mutex);
  Problem problem{as<Operation>(operation), as<Layout>(layoutA),
                  as<Layout>(layoutB), as<Layout>(layoutD)};
  const auto &needs = as<const Preference>(algorithm);
  auto at = [](const void *pointer) {
    return reinterpret_cast<uint64_t>(pointer);
  };
  int device = handle->device;
  if (device != currentDevice() || stream->device != device ||
      !problem.isValid() || workspaceSize < needs.workspace ||
      at(workspace) % 256 != 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  for (size_t i = 0;
       const void *operand : {a, b, c, static_cast<const void *>(d)})
    if (at(operand) % needs.alignments[i++] != 0)
      return System::complain(CUBLAS_STATUS_NOT_SUPPORTED,
                              "an operand is less aligned than promised");
  if (*static_cast<const float *>(beta) != 0 ||
      needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    return CUBLAS_STATUS_NOT_SUPPORTED;

  ++s.libraryMatmuls;
  float factor = *static_cast<const float *>(alpha) *
                 (s.fault == "wrong-product" ? 1.5F : 1);
  stream->add([=, &s] {
    s.memory.find(device, at(workspace), int64_t(workspaceSize));
    problem.solve(device, at(a), at(b), at(d), factor);
  });
  return CUBLAS_STATUS_SUCCESS;
}
