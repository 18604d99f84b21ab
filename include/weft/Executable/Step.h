// The steps that an executable is made of.

#ifndef WEFT_EXECUTABLE_STEP_H
#define WEFT_EXECUTABLE_STEP_H

#include "weft/Hardware/CostModel.h"
#include "weft/Sharding/Axis.h"
#include "weft/Support/Combiner.h"
#include "weft/Support/Diagnostic.h"
#include "weft/Support/Shape.h"

#include <algorithm>
#include <optional>
#include <variant>

namespace weft {

/// A dense, row-major buffer on the device that runs the step.
struct BufferRef {
  enum class Space : uint8_t { Input, Output, Constant, Arena };

  Space space = Space::Arena;
  /// The number of an input or output among the stage's buffers; otherwise an
  /// offset in bytes.
  int64_t position = 0;
  int64_t bytes = 0;
  /// For each enclosing loop, outermost first: how many bytes its counter moves
  /// the buffer by.
  std::vector<int64_t> strides;
  /// If not 0, the outermost counter is taken modulo this: the buffer is a
  /// ring.
  int64_t slots = 0;

  bool operator==(const BufferRef &) const = default;
};

/// Runs generated code on the operands followed by the results. Its results
/// may share memory with its operands.
struct KernelStep {
  /// An index into `HostCode::kernels`.
  int kernel = 0;
};

/// Copies its one operand to its one result.
struct CopyStep {};

/// Writes the device's position along `axes` as an i32.
struct AxisIndexStep {
  Axes axes;
};

/// result[b, m, n] = sum over k of lhs[b, m, k] * rhs[b, k, n], summed in f32.
/// No size is zero. The step may also do a kernel that reads the product, its
/// epilogue, whose other operands and results then follow the step's own.
struct MatmulStep {
  /// In elements. An operand has stride 1 along its rows or its columns; the
  /// result has it along its columns. The other stride spans at least that
  /// dimension, even where its own size is 1.
  struct Strides {
    std::vector<int64_t> batch;
    int64_t row = 0;
    int64_t column = 0;
    /// On a CPU: a bf16 operand that lies as f32, and is rounded as it is read.
    bool isWide = false;
  };

  /// f32 or bf16; on a GPU also f16 and the 8-bit floats. The result is f32.
  DType operandType = DType::F32;
  std::vector<int64_t> batch;
  int64_t m = 0, n = 0, k = 0;
  Strides lhs, rhs, result;
  /// On a CPU, among the HostCode's kernels. Its units are this many columns of
  /// a row of the result; they run down all the rows, and then on to the next
  /// columns.
  int epilogue = -1;
  /// On a GPU: f32 operands may be rounded to TF32, for the tensor cores.
  bool allowsTf32 = false;
  static constexpr int64_t EpilogueColumns = 64;

  DType storedAs(const Strides &operand) const {
    return operand.isWide ? DType::F32 : operandType;
  }
};

/// weft.attention or weft.attention_grad, with that op's operands and results.
/// No size is zero.
struct AttentionStep {
  bool gradient = false;
  /// Any float.
  DType dtype = DType::F32;
  int64_t batch = 0, queries = 0, keys = 0;
  int64_t heads = 0, keyHeads = 0, headSize = 0;
  double scale = 1;
  bool causal = false;
  int64_t window = 0;
  /// The first two sizes of the bias; 0 if there is none.
  int64_t biasBatch = 0, biasHeads = 0;
  bool biasGradient = false, segments = false;
  double dropout = 0;
  bool offsets = false;

  /// Where a tensor lies in a buffer that it shares with others, in elements.
  struct Columns {
    /// The offset of its first head, within a token's row.
    int64_t first = 0;
    /// From one token's row to the next; 0 if the tensor is dense.
    int64_t pitch = 0;
  };
  Columns q, k, v, dq, dk, dv;
  /// For a gradient: the operand `Delta` holds the forward output instead, and
  /// the step itself sums the rows of `DOut` times that.
  bool sumsRows = false;
  double softCap = 0;

  /// Where each operand and result is among a step's buffers.
  struct Slots {
    explicit Slots(const AttentionStep &step)
        : bias(step.gradient ? 6 : 3), segments(bias + (step.biasBatch > 0)),
          seeds(segments + 2 * step.segments),
          offsets(seeds + (step.dropout > 0)), results(offsets + step.offsets) {
    }
    static constexpr int Q = 0, K = 1, V = 2, DOut = 3, Lse = 4, Delta = 5;
    int bias, segments, seeds, offsets, results;
  };
};

/// Runs the kernel that the back end knows by `name`. A library op's name
/// starts with "weft.". No tensor is empty, and none shares memory with a
/// result.
struct CallStep {
  /// Goes before a name of a user's rule, for the size that the op was traced
  /// with.
  static constexpr const char *WholePrefix = "whole.";

  struct Option {
    std::string name;
    int64_t value = 0;
  };

  std::string name;
  std::vector<TensorType> operands, results;
  /// For a user's op, these are the sizes that its rule names.
  std::vector<Option> options;
  Work work;

  std::optional<int64_t> option(std::string_view wanted) const {
    auto found = std::ranges::find(options, wanted, &Option::name);
    return found == options.end() ? std::nullopt : std::optional(found->value);
  }
};

/// Repeats the `length` steps that follow it: `rounds` times or, if it has an
/// operand, for as long as that bool is true.
struct LoopStep {
  int64_t length = 0, rounds = 0;
  /// Its counter falls to 0 rather than rise from it.
  bool reverse = false;
};

/// The steps that follow it form branches of these lengths. It runs the one at
/// its operand, an i32 on which all devices agree, clamped to those that there
/// are.
struct BranchStep {
  std::vector<int64_t> lengths;
};

/// Exchanges one operand for one result among the devices that differ only
/// along `axes`, as the ReshardStep of the same name does. Every replica gets
/// the same bits. CPUs combine values in the order of their positions, in
/// accumulatorOf(dtype).
struct CollectiveStep {
  using Kind = CollectiveKind;

  Kind kind = Kind::AllReduce;
  TensorType operand;
  Axes axes;
  Axes targetAxes;
  int splitDim = -1;
  int joinDim = -1;
  Combiner combiner = Combiner::Sum;
  /// For a permute: if not empty, position i receives from `sources[i]`, not i.
  std::vector<int64_t> sources;

  /// The position along `axes` that a device receives from in a permute.
  int64_t sourceFor(int64_t device) const {
    int64_t position = positionOf(device, targetAxes);
    return sources.empty() ? position : sources[position];
  }
};

/// Each device hands its operands to the one at its place in another stage.
struct SendStep {
  int stage = 0;
};

/// The other end of a send.
struct ReceiveStep {
  int stage = 0;
};

struct Step {
  std::variant<KernelStep, CopyStep, AxisIndexStep, MatmulStep, AttentionStep,
               CollectiveStep, CallStep, LoopStep, BranchStep, SendStep,
               ReceiveStep>
      work;
  std::vector<BufferRef> operands, results;
  SourceLocation location;
  /// An index into `GpuCode::plans`, if the step launches kernels on a GPU.
  int plan = -1;
  /// Its elementwise arithmetic, for predictions.
  double instructions = 0;
};

} // namespace weft

#endif // WEFT_EXECUTABLE_STEP_H
