// The kernels of an executable for GPUs, and how its steps launch them.

#ifndef WEFT_EXECUTABLE_GPUCODE_H
#define WEFT_EXECUTABLE_GPUCODE_H

#include "weft/Support/DType.h"

#include <vector>

namespace weft {

struct GpuKernel {
  std::string symbol;
  /// A module for sm_80 that holds this kernel alone. Its first line gives the
  /// size of each buffer, and whether it is read or written, as in
  /// "// buffers: r4096 w2048".
  std::string ptx;
  int64_t blocks = 0;
  int threads = 0;
  /// Dynamic shared memory. Every supported GPU has room for it.
  int sharedBytes = 0;
};

/// A kernel's parameters are 8 bytes each: the buffers, and then the numbers.
struct GpuLaunch {
  int kernel = 0;
  /// Positions among the step's operands followed by its results.
  std::vector<int> buffers;
  std::vector<int64_t> numbers;
};

/// What cuBLASLt computes for a MatmulStep, whose operands are the buffers 0
/// and 1: `output = product + bias + addend`, rounded once to the output's
/// dtype. Each is a position among the step's buffers, or -1 for none.
struct GpuLibraryMatmul {
  /// It has the step's result strides, and is f32 or of the operands' dtype.
  int output = -1;
  /// One for each column, in the output's dtype.
  int bias = -1;
  /// Like the output, and perhaps the same memory.
  int addend = -1;
  /// Gets the f32 sums over the depth of the buffer `summed`, which is 0 or 1.
  int sums = -1;
  int summed = 0;
};

/// One way to do a step.
struct LaunchSequence {
  enum class Kind : uint8_t {
    Weft,
    /// Right for every shape and dtype, and slow.
    Plain,
    /// cuBLASLt does `matmul` before the launches.
    CublasLt,
    /// cuDNN does the step's attention before the launches.
    Cudnn,
    /// cuDNN does the step's convolution.
    CudnnConvolution
  };

  Kind kind = Kind::Weft;
  /// Buffers that are set to zero first.
  std::vector<int> cleared;
  std::vector<GpuLaunch> launches;
  GpuLibraryMatmul matmul;
};
/// Its name in version 0.1.
using GpuRoutine = LaunchSequence;

/// The ways to do a step, which equal steps share.
struct KernelChoices {
  /// For reports: the kernel's name, or how the first routine works.
  std::string description;
  /// The first is the default. A second is a rival to time it against or, if it
  /// is plain, to check it against.
  std::vector<LaunchSequence> routines;
  /// The dtype of each buffer.
  std::vector<DType> dtypes;
  /// The buffers that every routine fills alike. Other results are scratch.
  std::vector<int> answers;
  /// Every buffer starts at a multiple of this.
  int alignment = 1;
};
/// Its name in version 0.1.
using GpuPlan = KernelChoices;

struct GpuCode {
  /// The oldest driver that reads the PTX, as in 13000 for CUDA 13.0.
  int driverVersion = 0;
  /// Every float sum has a fixed order, and no routine is chosen by timing.
  bool deterministic = false;
  std::vector<GpuKernel> kernels;
  std::vector<KernelChoices> plans;
};

} // namespace weft

#endif // WEFT_EXECUTABLE_GPUCODE_H
