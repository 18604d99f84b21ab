// How a tensor is split over a mesh.
//
// A dimension of size n split k ways has shards of ceil(n / k) elements. Five
// elements over four devices are split as
//
//   [0 1] [2 3] [4 _] [_ _]
//
// Padding holds arbitrary values; whatever would read it masks it first.

#ifndef WEFT_SHARDING_SHARDING_H
#define WEFT_SHARDING_SHARDING_H

#include "weft/Sharding/Axis.h"
#include "weft/Sharding/Box.h"
#include "weft/Sharding/Mesh.h"
#include "weft/Sharding/PartitionSpec.h"
#include "weft/Support/Shape.h"

namespace weft {

/// A PartitionSpec resolved against a mesh, in canonical form. The tensor is
/// replicated along the axes that appear nowhere.
struct Sharding {
  std::vector<Axes> dims;
  /// The axes along which devices hold values yet to be combined, by falling
  /// stride. The combiner is Sum when there are none.
  Axes partial;
  Combiner combiner = Combiner::Sum;

  static Sharding replicated(int rank) { return {std::vector<Axes>(rank)}; }

  bool isReplicated() const;
  /// Every axis in `dims` and `partial`.
  Axes usedAxes() const;
  /// This sharding once its partial values are combined.
  Sharding reduced() const { return {dims}; }

  /// This sharding, but replicated along `axes`.
  Sharding unsplit(const Axes &axes) const;
  /// Whether no shard has padding.
  bool divides(const Shape &global) const;
  /// The shape of each device's buffer, padding included.
  Shape localShape(const Shape &global) const;
  /// The indices that `device` holds, padding excluded. They start at the
  /// origin of its buffer, and may be none.
  Box boxOf(const Shape &global, int64_t device) const;

  bool operator==(const Sharding &) const = default;
};

/// From this size on, Weft takes trouble not to replicate a tensor, and warns
/// if it must.
inline constexpr int64_t LargeBytes = 1 << 20;

Axes allAxes(const Mesh &mesh);

/// Refuses unknown, repeated and overlapping axes, and a spec longer than
/// `rank`. The message reads well after "the sharding of x ".
absl::StatusOr<Sharding> resolve(const PartitionSpec &spec, const Mesh &mesh,
                                 int rank);
absl::StatusOr<Axes> resolve(const AxisNames &names, const Mesh &mesh);

/// The inverses of resolve.
PartitionSpec describe(const Sharding &sharding, const Mesh &mesh);
AxisNames describe(const Axes &axes, const Mesh &mesh);

/// Lengthens each dimension of `sharding` whose axes are a prefix of those in
/// `wish`, as far as it can without using an axis twice. Returns whether
/// anything changed.
bool extend(Sharding &sharding, const Sharding &wish);

} // namespace weft

#endif // WEFT_SHARDING_SHARDING_H
