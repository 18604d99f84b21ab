// What the compiler hands to the runtime: plain data, with no MLIR in it.

#ifndef WEFT_EXECUTABLE_EXECUTABLE_H
#define WEFT_EXECUTABLE_EXECUTABLE_H

#include "weft/Executable/GpuCode.h"
#include "weft/Executable/HostCode.h"
#include "weft/Executable/HostFunction.h"
#include "weft/Executable/Step.h"
#include "weft/Executable/Target.h"
#include "weft/Schedule/ScheduleTable.h"
#include "weft/Schedule/StageMap.h"
#include "weft/Sharding/Sharding.h"

#include <numeric>

namespace weft {

/// The rule or op that decided how a dimension is sharded.
struct Reason {
  std::string text;
  SourceLocation location;
};

/// "the pattern '*.up' at train.cpp:12:7"
inline std::string toString(const Reason &reason) {
  return reason.location.file.empty()
             ? reason.text
             : reason.text + " at " + toString(reason.location);
}

/// An input, output or named value. A device has a buffer for each part that
/// its stage holds.
struct Port {
  enum class Role : uint8_t {
    Other,
    /// A gradient is taken by it.
    Parameter,
    Batch
  };
  /// Its path, or arg0… and result0… in an unnamed program.
  std::string name;
  /// The type of the whole tensor.
  TensorType type;
  Sharding sharding;
  Role role = Role::Other;
  /// One for each dimension.
  std::vector<Reason> reasons;
  StageMap stages;
  /// Its path in JAX, if it is an imported program's and has a number for its
  /// name.
  std::string path;

  /// What reports call it.
  const std::string &label() const { return path.empty() ? name : path; }
  /// The sizes of the buffers of each device of a stage.
  std::vector<int64_t> buffersOn(int stage) const {
    std::vector<int64_t> sizes;
    for (const Holding &holding : stages.holdingsOf(
             type.shape, sharding, deviceAt(stage, stages.axis, 0)))
      sizes.push_back(holding.shape.elements() * byteWidth(type.dtype));
    return sizes;
  }
  int64_t bytesOn(int stage) const {
    std::vector<int64_t> sizes = buffersOn(stage);
    return std::accumulate(sizes.begin(), sizes.end(), int64_t(0));
  }
  /// The bytes on one device, summed over the stages that hold it.
  int64_t localBytes() const {
    return sharding.localShape(type.shape).elements() * byteWidth(type.dtype);
  }
};

/// An output buffer that is written over an input buffer of the same size.
/// Steps refer to the shared buffer as the input.
struct Alias {
  int input;
  int output;
};

/// A stretch of the arena, and the steps between which it is in use.
struct Temporary {
  /// The type of the first value that it holds, on one device.
  TensorType type;
  int64_t firstStep = 0, lastStep = 0;
  /// Whether it grows with the batch.
  bool isActivation = false;
  SourceLocation location;
};

/// Steps that a stage runs in one go: a send, a receive, or other work.
struct ScheduleTask {
  int64_t first = 0, length = 0;
  /// These three are -1 outside the microbatches. Inside, sends and receives of
  /// one tick are posted together, and the microbatch is the steps' outermost
  /// counter.
  int64_t tick = -1;
  int64_t microbatch = -1;
  int segment = -1;
};
/// Its name in version 0.1.
using Turn = ScheduleTask;

/// Devices that run the same steps, each on buffers of its own.
struct Stage {
  /// The stage's range of `Executable::steps`.
  int64_t firstStep = 0, endStep = 0;
  std::vector<ScheduleTask> turns;
  std::vector<Alias> aliases;
  /// The size of each device's arena, which holds all temporaries.
  int64_t arenaBytes = 0;
  /// The most that the temporaries which run over the batch's examples take at
  /// once.
  int64_t activationBytes = 0;
  /// For reports: the part of the model that it runs.
  std::string layers;
};

/// Compares a user's kernel with its op's definition, when the executable is
/// loaded.
struct KernelCheck {
  static constexpr int Trials = 2;

  std::string op;
  SourceLocation location;
  /// A serialized executable for one device, which makes up its own operands.
  /// It takes the trial's number as an i32. For each of the op's results it
  /// gives three f64s: the position of the first element that differs, or -1,
  /// and the kernel's and the definition's values there.
  std::string program;
};

struct Executable {
  /// Every buffer, constant and temporary starts at a multiple of this. A
  /// loop's slices of one need not.
  static constexpr int64_t Alignment = 64;

  std::string name;
  Target target = Target::Cpu;
  Mesh mesh;
  std::vector<Port> inputs, outputs;
  /// One for each position along the pipeline's axis, or else just one.
  std::vector<Stage> stages;
  struct Pipelining {
    Axes axis;
    PipelineSchedule schedule = PipelineSchedule::OneForwardOneBackward;
    int chunks = 1;
    int64_t microbatches = 1;
  } pipeline;
  std::vector<std::byte> constants;
  /// The one for the other target is empty.
  HostCode code;
  GpuCode gpu;
  std::vector<Step> steps;
  std::vector<KernelCheck> checks;
  /// A file holds only the names that the steps call. Whoever reads one must
  /// fill this in before loading it.
  HostFunctions hostFunctions;

  /// False if it was made only to plan for a topology.
  bool hasCode = true;
  /// For reports only.
  std::vector<Port> namedValues;
  std::vector<Temporary> temporaries;
  /// The warnings of partitioning and lowering, for a cached executable to
  /// repeat.
  std::vector<Diagnostic> warnings;
  /// For reports: why each imported attention that stays in plain ops does so.
  std::vector<Reason> unfusedAttention;

  int stageOf(int64_t device) const {
    return int(positionOf(device, pipeline.axis));
  }
};

} // namespace weft

#endif // WEFT_EXECUTABLE_EXECUTABLE_H
