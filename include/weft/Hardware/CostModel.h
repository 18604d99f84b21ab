// The cost model: how long work takes on a chip, and traffic on its links.
// Stage balancing, prediction and the layout search all price with it.
//
// It is a roofline model. A kernel takes as long as its arithmetic or its
// memory traffic, whichever is slower at the chip's rates.

#ifndef WEFT_HARDWARE_COSTMODEL_H
#define WEFT_HARDWARE_COSTMODEL_H

#include "weft/Hardware/DeviceAssignment.h"
#include "weft/Support/DType.h"

namespace weft {

/// What one kernel does on one device.
struct Work {
  /// Decides which part of the chip's peak rate the arithmetic reaches.
  enum class Kind : uint8_t { MemoryBound, Matmul, Attention };

  Kind kind = Kind::MemoryBound;
  /// The dtype of the products' operands.
  DType dtype = DType::F32;
  bool allowsTf32 = false;
  /// The operations of matrix products.
  double flops = 0;
  /// The bytes that it reads and writes.
  double bytes = 0;
  /// Its other arithmetic, as Chip::instructionRate counts it.
  double instructions = 0;
};

struct AttentionSizes {
  /// Examples times heads.
  int64_t heads = 0;
  int64_t queries = 0, keys = 0, headSize = 0, window = 0;
  bool isCausal = false;
  /// In a ring, some device always has a block that the mask does not hide.
  bool isInRing = false;
  bool isGradient = false;
};

double flopsOf(const AttentionSizes &attention);

/// Includes the launch. Work that moves no bytes takes no time.
double secondsOf(const Work &work, const Chip &chip);

enum class CollectiveKind : uint8_t {
  AllGather,
  ReduceScatter,
  AllReduce,
  AllToAll,
  Permute
};

/// What each device sends for an operand of `bytes`, by ring algorithms.
/// `sources` are those of a permute, if it lists them.
int64_t bytesSent(CollectiveKind kind, int64_t devices, int64_t bytes,
                  const std::vector<int64_t> &sources);

Traffic::Pattern patternOf(CollectiveKind kind);

/// Includes the time that any collective takes to start.
double secondsOf(const Traffic &traffic, const DeviceAssignment &assignment,
                 const Chip &chip);

} // namespace weft

#endif // WEFT_HARDWARE_COSTMODEL_H
