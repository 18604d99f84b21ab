// The assignment of a mesh's devices to a topology's chips, and what its
// collectives then take.

#ifndef WEFT_HARDWARE_DEVICEASSIGNMENT_H
#define WEFT_HARDWARE_DEVICEASSIGNMENT_H

#include "absl/types/span.h"
#include "weft/Hardware/Topology.h"
#include "weft/Sharding/Sharding.h"

namespace weft {

struct Traffic {
  enum class Pattern : uint8_t {
    /// A gather or reduction, which passes from neighbour to neighbour.
    Ring,
    AllToAll,
    Permute
  };
  Pattern pattern = Pattern::Ring;
  Axes axes;
  /// What each device sends.
  double bytes = 0;
};

class DeviceAssignment {
public:
  /// A part of a mesh axis that runs along one level.
  struct Piece {
    Axis axis;
    int level = 0;
    /// How far apart on that level its neighbours are.
    int64_t spacing = 1;
  };

  /// Searches for the wiring under which `traffic` takes the least time. The
  /// mesh and the topology must have as many devices.
  static DeviceAssignment choose(const Topology &topology, const Mesh &mesh,
                                 absl::Span<const Traffic> traffic);
  /// The wiring that a run on GPUs has: device i is chip i. `axes` are those of
  /// the mesh, major first.
  static DeviceAssignment inOrder(const Topology &topology, const Axes &axes);

  const std::vector<Piece> &pieces() const { return all; }
  /// The chip, numbered row-major over the levels, for a device of the mesh.
  int64_t chipOf(int64_t device) const;
  /// Without what any collective takes to start.
  double seconds(const Traffic &traffic) const;

private:
  /// Adds every way to lay `axis` on the levels up to `level`, minor part
  /// first.
  void extend(Axis axis, int level,
              std::vector<DeviceAssignment> &options) const;
  int64_t takenOf(int level) const;

  std::vector<Topology::Level> levels;
  double efficiency = 1;
  std::vector<Piece> all;
};
/// Its name in version 0.1.
using Wiring = DeviceAssignment;

} // namespace weft

#endif // WEFT_HARDWARE_DEVICEASSIGNMENT_H
