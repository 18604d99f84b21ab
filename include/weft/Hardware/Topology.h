// A machine to plan for: its chips, and the links between them.

#ifndef WEFT_HARDWARE_TOPOLOGY_H
#define WEFT_HARDWARE_TOPOLOGY_H

#include "absl/status/statusor.h"

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

/// One device, and all that the cost model knows of it. Rates are per second.
struct Chip {
  std::string name;
  /// Peak matmul rates for 16-bit and for f32 operands.
  double flops = 0, f32Flops = 0;
  int64_t memoryBytes = 0;
  /// What the driver and the collective library take of that.
  int64_t reservedBytes = 0;
  double memoryBandwidth = 0;

  /// The parts of the peak rates that large steps reach.
  double matmulEfficiency = 0.8, attentionEfficiency = 0.6,
         memoryEfficiency = 0.85, linkEfficiency = 0.8;
  /// What even the smallest step takes.
  double kernelSeconds = 4e-6, collectiveSeconds = 40e-6;
  /// A GPU's kernels are sized to fill this many. It is 0 for other chips.
  int64_t multiprocessors = 0;
  static constexpr int64_t MaxMultiprocessors = 4096;
  /// The rate reached by elementwise arithmetic, in instructions on one
  /// element. With 0, that is taken to be free.
  double instructionRate = 0;
};

struct Topology {
  /// A digit of the chip's number, such as its node or its row in a torus.
  struct Level {
    std::string name;
    int64_t size = 1;
    /// Each way: of a device's links to the switch, or of one link of a ring.
    double bandwidth = 0;
    /// The rings of a topology form one torus. Any other level is a switch.
    bool isRing = false;
    /// Whether a ring's ends are joined. A part of a larger torus is a line.
    bool wraps = true;
  };

  std::string name;
  Chip chip;
  /// Outermost first.
  std::vector<Level> levels;

  /// a100-N, h100-N and h200-N count GPUs; tpu-v5e-N counts chips; tpu-v3-N,
  /// tpu-v4-N and tpu-v5p-N count cores, two to a chip.
  static absl::StatusOr<Topology> named(const std::string &name);
  /// Reads the JSON that toJson writes. With "like": NAME, the text need only
  /// hold what differs from that topology.
  static absl::StatusOr<Topology> parse(const std::string &json);
  /// A name, or the path of a .json file.
  static absl::StatusOr<Topology> find(const std::string &nameOrPath);

  /// CPU cores or GPUs of no particular kind, on one switch. It weighs costs
  /// against each other where no machine is given.
  static Topology nominal(bool hasGpus, int64_t devices);

  absl::Status validate() const;
  int64_t deviceCount() const;
  /// Whether a run can lay a mesh's axes on the levels in any way, as on TPUs.
  /// Otherwise devices lie in the mesh's order.
  bool hasTorus() const;
};

std::string toJson(const Topology &topology);

} // namespace weft

#endif // WEFT_HARDWARE_TOPOLOGY_H
