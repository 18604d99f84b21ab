// Devices arranged along named axes.

#ifndef WEFT_SHARDING_MESH_H
#define WEFT_SHARDING_MESH_H

#include "absl/status/statusor.h"
#include "weft/Sharding/PartitionSpec.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// Devices are numbered row-major: in {{"data", 2}, {"tensor", 3}}, device 4 is
/// at data = 1, tensor = 1. A mesh with no axes is one device.
class Mesh {
public:
  struct Dimension {
    std::string name;
    int64_t size = 1;

    bool operator==(const Dimension &) const = default;
  };

  static constexpr int64_t MaxDevices = 1 << 20;

  Mesh() = default;
  Mesh(std::initializer_list<Dimension> axes) : dimensions(axes) {}
  explicit Mesh(std::vector<Dimension> axes) : dimensions(std::move(axes)) {}

  /// Reads and validates "data=2,tensor=2".
  static absl::StatusOr<Mesh> parse(std::string_view text);

  /// Refuses names that are repeated or not identifiers, sizes below 1, and
  /// more than MaxDevices devices. The queries below need a valid mesh.
  absl::Status validate() const;

  const std::vector<Dimension> &axes() const { return dimensions; }
  int64_t deviceCount() const;
  /// The position of the axis called `name`.
  std::optional<int> find(std::string_view name) const;

  bool operator==(const Mesh &) const = default;

private:
  std::vector<Dimension> dimensions;
};

/// These leave out the axes that the mesh lacks.
AxisNames presentIn(const Mesh &mesh, AxisNames axes);
PartitionSpec presentIn(const Mesh &mesh, PartitionSpec spec);

/// "data=2,tensor=2"
std::string toString(const Mesh &mesh);

} // namespace weft

#endif // WEFT_SHARDING_MESH_H
