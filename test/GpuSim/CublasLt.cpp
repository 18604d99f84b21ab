// The stand-in for cuBLASLt: column-major matmuls with f32 sums, and the
// epilogues that add a bias or give its gradient.

#include "Decode.h"
#include "System.h"

#include <algorithm>
#include <cmath>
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
  bool usesTf32;
  std::array<int32_t, 2> transposes = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  /// The address of the bias, or of its gradient.
  uint64_t bias = 0;
  bool hasRun = false;
};

struct Layout {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t stride = 0;

  bool isFloat8() const {
    return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
  }
  int64_t width() const { return type == CUDA_R_32F ? 4 : isFloat8() ? 1 : 2; }
  char halfKind() const { return type == CUDA_R_16F ? 'h' : 'n'; }
  bool operator==(const Layout &) const = default;

  /// The bytes from its first element to the end of its last.
  int64_t span() const {
    return ((batch - 1) * stride + (columns - 1) * leading + rows) * width();
  }
  Bytes column(uint64_t start, int device, int64_t matrix, int64_t j) const {
    return simulation().memory.find(
        device, start + (matrix * stride + j * leading) * width(),
        rows * width());
  }
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  /// Of A, B, C and D.
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};

/// It needs all that the heuristic was promised.
struct Algorithm {
  Preference needs;
  uint64_t biasAlignment;
  uint32_t epilogue;
  /// Into how many parts it splits the depth.
  int splits;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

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

float decode(const Layout &layout, uint32_t bits) {
  if (layout.type == CUDA_R_32F)
    return std::bit_cast<float>(bits);
  if (!layout.isFloat8())
    return decodeHalf(layout.halfKind(), bits);
  if (layout.type == CUDA_R_8F_E5M2)
    return decodeHalf('h', bits << 8);
  // As the low bits of an f16's exponent, whose bias is 8 more.
  return (bits & 0x7f) == 0x7f
             ? NAN
             : 256 * decodeHalf('h', (bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

/// One matrix of a batch in floats, column by column or else row by row.
std::vector<float> load(int device, uint64_t start, const Layout &layout,
                        int64_t matrix, bool byColumns = true) {
  std::vector<float> values(layout.rows * layout.columns);
  for (int64_t j = 0; j < layout.columns; ++j) {
    const uint8_t *column = layout.column(start, device, matrix, j).read();
    for (int64_t i = 0; i < layout.rows; ++i) {
      uint32_t bits = 0;
      std::memcpy(&bits, column + i * layout.width(), layout.width());
      values[byColumns ? j * layout.rows + i : i * layout.columns + j] =
          decode(layout, bits);
    }
  }
  return values;
}

void store(int device, uint64_t start, const Layout &layout, int64_t matrix,
           const std::vector<float> &values) {
  for (int64_t j = 0; j < layout.columns; ++j) {
    uint8_t *column = layout.column(start, device, matrix, j).write();
    for (int64_t i = 0; i < layout.rows; ++i) {
      float value = values[j * layout.rows + i];
      uint32_t bits = layout.type == CUDA_R_32F
                          ? std::bit_cast<uint32_t>(value)
                          : encodeHalf(layout.halfKind(), value);
      std::memcpy(column + i * layout.width(), &bits, layout.width());
    }
  }
}

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  bool isPlain(int i) const { return operation.transposes[i] == CUBLAS_OP_N; }
  bool has(cublasLtEpilogue_t epilogue) const {
    return operation.epilogue == epilogue;
  }
  int64_t depth() const { return isPlain(0) ? a.columns : a.rows; }
  /// Of the bias or its gradient, which has D's type.
  Layout biasLayout() const {
    int64_t length = has(CUBLASLT_EPILOGUE_BGRADB) ? d.columns : d.rows;
    return {d.type, length, 1, length};
  }

  bool isValid() const {
    return std::ranges::all_of(std::array{a, b, c, d},
                               [&](const Layout &x) {
                                 return x.batch == d.batch &&
                                        x.leading >= x.rows;
                               }) &&
           (isPlain(0) ? a.rows : a.columns) == d.rows &&
           (isPlain(1) ? b.columns : b.rows) == d.columns &&
           (isPlain(1) ? b.rows : b.columns) == depth() && c.rows == d.rows &&
           c.columns == d.columns &&
           has(CUBLASLT_EPILOGUE_DEFAULT) == (operation.bias == 0) &&
           operation.bias % d.width() == 0;
  }

  /// The rules for a bias gradient's operand are those that the real library
  /// logs. A batch would need a stride for the gradient.
  bool isSupported() const {
    // 8-bit floats need Ada, the depth innermost, and columns of 16 bytes. Only
    // one may be e5m2.
    if (a.isFloat8() &&
        (simulation().architecture < 89 || isPlain(0) || !isPlain(1) ||
         a.leading % 16 != 0 || b.leading % 16 != 0 || d.leading % 4 != 0 ||
         a.type == CUDA_R_8F_E5M2 || d.type != CUDA_R_32F ||
         !has(CUBLASLT_EPILOGUE_DEFAULT)))
      return false;
    return a.type == b.type && c.type == d.type &&
           (d.type == CUDA_R_32F || d.type == a.type) &&
           (!operation.usesTf32 || a.type == CUDA_R_32F) &&
           (has(CUBLASLT_EPILOGUE_DEFAULT) || has(CUBLASLT_EPILOGUE_BIAS) ||
            (d.batch == 1 && has(CUBLASLT_EPILOGUE_BGRADA) && isPlain(0)) ||
            (d.batch == 1 && has(CUBLASLT_EPILOGUE_BGRADB) && !isPlain(1)));
  }

  cublasStatus_t check(cublasLtHandle_t handle) const {
    return handle->device != currentDevice() || !isValid()
               ? CUBLAS_STATUS_INVALID_VALUE
           : isSupported() ? CUBLAS_STATUS_SUCCESS
                           : CUBLAS_STATUS_NOT_SUPPORTED;
  }
};

/// A problem with its operands, as they were at the call.
struct Call : Problem {
  int device, splits;
  uint64_t atA, atB, atC, atD;
  float alpha, beta;

  /// D may be C itself, and overlaps nothing else.
  bool writesWhatItReads() const {
    auto meetsD = [&](uint64_t start, const Layout &layout) {
      return start < atD + d.span() && atD < start + layout.span();
    };
    return meetsD(atA, a) || meetsD(atB, b) ||
           (meetsD(atC, c) && (atC != atD || c != d)) ||
           (operation.bias != 0 && meetsD(operation.bias, biasLayout()));
  }

  void countLaunch() const {
    Counts::Buffers read = {{atA, a.span()}, {atB, b.span()}},
                    written = {{atD, d.span()}};
    if (beta != 0)
      read.emplace(atC, c.span());
    if (operation.bias != 0)
      (has(CUBLASLT_EPILOGUE_BIAS) ? read : written)
          .emplace(operation.bias, biasLayout().span());
    simulation().counts.addLaunch(read, written);
  }

  void run(int64_t matrix) const {
    // Both have the depth innermost.
    std::vector left = load(device, atA, a, matrix, !isPlain(0)),
                right = load(device, atB, b, matrix, isPlain(1));
    if (has(CUBLASLT_EPILOGUE_BGRADA) || has(CUBLASLT_EPILOGUE_BGRADB))
      storeSums(has(CUBLASLT_EPILOGUE_BGRADA) ? left : right);
    if (operation.usesTf32)
      for (std::vector<float> *operand : {&left, &right})
        for (float &value : *operand)
          value =
              std::bit_cast<float>(roundToTf32(std::bit_cast<uint32_t>(value)));

    std::vector values = beta == 0 ? std::vector<float>(d.rows * d.columns)
                                   : load(device, atC, c, matrix),
                bias = has(CUBLASLT_EPILOGUE_BIAS)
                           ? load(device, operation.bias, biasLayout(), 0)
                           : std::vector<float>(d.rows);
    for (int64_t j = 0; j < d.columns; ++j)
      for (int64_t i = 0; i < d.rows; ++i) {
        float &value = values[j * d.rows + i];
        value = alpha * dot(&left[i * depth()], &right[j * depth()]) +
                beta * value + bias[i];
      }
    store(device, atD, d, matrix, values);
  }

  float dot(const float *x, const float *y) const {
    float sum = 0;
    for (int part = 0; part < splits; ++part) {
      int64_t first = depth() * part / splits,
              end = depth() * (part + 1) / splits;
      sum += std::transform_reduce(x + first, x + end, y + first, 0.F);
    }
    return sum;
  }

  void storeSums(const std::vector<float> &operand) const {
    std::vector<float> sums;
    for (auto row = operand.begin(); row != operand.end(); row += depth())
      sums.push_back(std::reduce(row, row + depth()));
    store(device, operation.bias, biasLayout(), 0, sums);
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
  bool usesTf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  return (usesTf32 || compute == CUBLAS_COMPUTE_32F) && scale == CUDA_R_32F
             ? create(handle, Operation{usesTf32})
             : CUBLAS_STATUS_NOT_SUPPORTED;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy<Operation>(handle);
}
cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                               cublasLtMatmulDescAttributes_t what,
                               const void *value, size_t size) {
  auto &operation = as<Operation>(handle);
  if (what == CUBLASLT_MATMUL_DESC_EPILOGUE)
    return set(operation.epilogue, value, size);
  if (what == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
    return set(operation.bias, value, size);
  size_t operand = what - CUBLASLT_MATMUL_DESC_TRANSA;
  return operand < 2 ? set(operation.transposes[operand], value, size)
                     : CUBLAS_STATUS_NOT_SUPPORTED;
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

/// A long depth also gets an algorithm that splits it. The last result is one
/// that cannot run, as the real library's may be.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int requested,
    cublasLtMatmulHeuristicResult_t *results, int *count) {
  Problem problem{as<Operation>(operation), as<Layout>(a), as<Layout>(b),
                  as<Layout>(c), as<Layout>(d)};
  if (requested <= 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (cublasStatus_t status = problem.check(handle))
    return status;
  int usable = problem.depth() >= 512 ? 2 : 1;
  *count = simulation().fault == "no-algorithm"
               ? 0
               : std::min(requested, usable + 1);
  uint64_t address = problem.operation.bias | 256;
  for (int i = 0; i < *count; ++i) {
    Algorithm algorithm{as<Preference>(preference), address & -address,
                        problem.operation.epilogue, i < usable ? i + 1 : 0};
    results[i] = {.workspaceSize = algorithm.needs.workspace,
                  .state = i < usable ? CUBLAS_STATUS_SUCCESS
                                      : CUBLAS_STATUS_NOT_SUPPORTED};
    std::memcpy(&results[i].algo, &algorithm, sizeof algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
               const void *alpha, const void *a, cublasLtMatrixLayout_t layoutA,
               const void *b, cublasLtMatrixLayout_t layoutB, const void *beta,
               const void *c, cublasLtMatrixLayout_t layoutC, void *d,
               cublasLtMatrixLayout_t layoutD, const cublasLtMatmulAlgo_t *algo,
               void *workspace, size_t workspaceSize, cudaStream_t stream) {
  System &s = simulation();
  std::lock_guard lock(s.mutex);
  if (s.fault == "failed-matmul")
    return CUBLAS_STATUS_EXECUTION_FAILED;
  const auto &[needs, biasAlignment, epilogue, splits] =
      as<const Algorithm>(algo);
  auto at = [](const void *pointer) {
    return reinterpret_cast<uint64_t>(pointer);
  };
  Call call{{as<Operation>(operation), as<Layout>(layoutA), as<Layout>(layoutB),
             as<Layout>(layoutC), as<Layout>(layoutD)},
            handle->device,
            splits,
            at(a),
            at(b),
            at(c),
            at(d),
            *static_cast<const float *>(alpha) *
                (s.fault == "wrong-product" ? 1.5F : 1),
            *static_cast<const float *>(beta)};
  if (cublasStatus_t status = call.check(handle))
    return status;
  if (stream->device != call.device || workspaceSize < needs.workspace ||
      at(workspace) % 256 != 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (splits == 0 || epilogue != call.operation.epilogue ||
      needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  bool isAligned = call.operation.bias % biasAlignment == 0;
  for (size_t i = 0; uint64_t operand : {at(a), at(b), at(c), at(d)})
    isAligned &= operand % needs.alignments[i++] == 0;
  if (!isAligned)
    return System::complain(CUBLAS_STATUS_NOT_SUPPORTED,
                            "an operand is less aligned than promised");
  if (call.writesWhatItReads())
    return System::complain(CUBLAS_STATUS_INVALID_VALUE,
                            "a matmul's output overlaps an operand");

  // The real library may load its kernel or allocate in the first call.
  if (!std::exchange(as<Operation>(operation).hasRun, true) &&
      stream->refusesUnderCapture())
    return System::complain(CUBLAS_STATUS_EXECUTION_FAILED,
                            "a matmul is captured before it has ever run");

  stream->add([=, &s] {
    ++s.libraryMatmuls;
    s.splitMatmuls += call.splits > 1;
    s.memory.find(call.device, at(workspace), int64_t(workspaceSize));
    if (call.splits == 1)
      s.lagUnder("slow-first-algorithm");
    for (int64_t matrix = 0; matrix < call.d.batch; ++matrix)
      call.run(matrix);
    call.countLaunch();
  });
  return CUBLAS_STATUS_SUCCESS;
}
