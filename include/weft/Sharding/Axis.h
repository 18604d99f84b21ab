// The algebra of mesh axes and their parts.
//
// An axis is a digit of the device number. In the mesh x=4,y=2, device 5 has
//
//   x                 Axis{0, stride 2, size 4}    5 / 2 % 4 = 2
//   y                 Axis{1, stride 1, size 2}    5 / 1 % 2 = 1
//   x's major half    Axis{0, stride 4, size 2}    5 / 4 % 2 = 1
//
// A list of axes is a number made of those digits, major first: along [y, x],
// device 5 is at 1 * 4 + 2 = 6 of 8. Parts of axes let a reshape split a
// sharded dimension without moving data.

#ifndef WEFT_SHARDING_AXIS_H
#define WEFT_SHARDING_AXIS_H

#include "absl/container/inlined_vector.h"

#include <cstdint>
#include <vector>

namespace weft {

struct Axis {
  /// The position in the mesh of the axis that this is, or is a part of.
  int meshAxis = 0;
  int64_t stride = 1;
  int64_t size = 1;

  bool operator==(const Axis &) const = default;
};

/// Major to minor. Lists are kept canonical, so that equal layouts compare
/// equal: no axis has size 1, and adjacent parts of a mesh axis are merged.
using Axes = absl::InlinedVector<Axis, 2>;

/// The number of positions along `axes`.
int64_t sizeOf(const Axes &axes);

/// Where `device` lies along `axes`.
int64_t positionOf(int64_t device, const Axes &axes);

/// The device at `position` along `axes` that otherwise agrees with `device`.
int64_t deviceAt(int64_t position, const Axes &axes, int64_t device);

/// `major` followed by `minor`, in canonical form.
Axes concat(const Axes &major, const Axes &minor);

/// Whether some axis of `a` and some axis of `b` do not vary independently.
bool overlap(const Axes &a, const Axes &b);

/// The longest list that both start with. It may end in part of an axis.
Axes commonPrefix(const Axes &a, const Axes &b);
bool isPrefix(const Axes &prefix, const Axes &axes);

/// What follows `prefix` in `axes`.
Axes dropPrefix(const Axes &axes, const Axes &prefix);

/// The longest prefix of `axes` whose size divides `size`.
Axes dividingPrefix(const Axes &axes, int64_t size);

/// The leading axes that do not overlap `used`.
Axes freePrefix(const Axes &axes, const Axes &used);

/// Whether `part` lies within one of `axes`.
bool contains(const Axes &axes, const Axis &part);
/// What is left of `axes`, in their order, once `removed` are taken out.
Axes without(const Axes &axes, const Axes &removed);
/// The canonical order for axes whose order does not matter.
Axes sortedByStride(Axes axes);

/// The size of each shard of a dimension, padding included.
inline int64_t shardSize(int64_t size, const Axes &axes) {
  return (size + sizeOf(axes) - 1) / sizeOf(axes);
}

} // namespace weft

#endif // WEFT_SHARDING_AXIS_H
