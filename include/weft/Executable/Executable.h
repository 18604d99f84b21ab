// What the compiler hands to the runtime: plain data, with no MLIR in it.

#ifndef WEFT_EXECUTABLE_EXECUTABLE_H
#define WEFT_EXECUTABLE_EXECUTABLE_H

#include "weft/Executable/GpuCode.h"
#include "weft/Executable/HostCode.h"
#include "weft/Executable/Step.h"
#include "weft/Executable/Target.h"
#include "weft/Sharding/Sharding.h"

namespace weft {

/// The rule or op that decided how a dimension lies.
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

/// An input, output or named value. Each device holds a buffer of its local
/// shape.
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

  int64_t localBytes() const {
    return sharding.localShape(type.shape).elements() * byteWidth(type.dtype);
  }
};

/// An output that is written over an input of the same local size. Steps refer
/// to the shared buffer as the input.
struct Alias {
  int input;
  int output;
};

/// A stretch of the arena, and the steps between which it is in use.
struct Temporary {
  /// Of the first value that it holds, on one device.
  TensorType type;
  int64_t firstStep = 0, lastStep = 0;
  /// Whether it grows with the batch.
  bool isActivation = false;
  SourceLocation location;
};

/// Every device of the mesh runs the same steps, on buffers of its own.
struct Executable {
  /// Every buffer, constant and temporary starts at a multiple of this. A
  /// loop's slices of one need not.
  static constexpr int64_t Alignment = 64;

  std::string name;
  Target target = Target::Cpu;
  Mesh mesh;
  std::vector<Port> inputs, outputs;
  std::vector<Alias> aliases;
  /// The size of each device's arena, which holds all temporaries.
  int64_t arenaBytes = 0;
  /// The most that the temporaries which run over the batch's examples take at
  /// once.
  int64_t activationBytes = 0;
  std::vector<std::byte> constants;
  /// The one for the other target is empty.
  HostCode code;
  GpuCode gpu;
  std::vector<Step> steps;

  /// False if it was made only to plan for a topology.
  bool hasCode = true;
  /// For reports only.
  std::vector<Port> namedValues;
  std::vector<Temporary> temporaries;
};

} // namespace weft

#endif // WEFT_EXECUTABLE_EXECUTABLE_H
