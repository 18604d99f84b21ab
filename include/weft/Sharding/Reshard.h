// Plans the collectives that turn one sharding into another.

#ifndef WEFT_SHARDING_RESHARD_H
#define WEFT_SHARDING_RESHARD_H

#include "weft/Sharding/Sharding.h"

namespace weft {

/// One operation on each device's buffer. With k = sizeOf(axes), it does three
/// things in order:
///
///  1. If it splits a dimension, it realigns the shards of that to k times
///     their size in `result`.
///  2. The slice or collective runs.
///  3. If it joins a dimension, it realigns the shards of that to their size
///     in `result`.
///
/// Realigning moves elements only where padded layouts do not nest: 5 over 2 is
/// 3 + 2, but over 4 is 2 + 2 + 1 + 0.
struct ReshardStep {
  enum class Kind : uint8_t {
    /// Keeps this device's k-th of `splitDim`, with no communication.
    Slice,
    /// Combines along `axes`, and keeps this device's k-th of `splitDim`.
    ReduceScatter,
    /// Combines along `axes`.
    AllReduce,
    /// The device at position i along `targetAxes` receives from the one at
    /// position i along `axes`. The two lists order the same devices.
    Permute,
    /// Sends the i-th k-th of `splitDim` to position i along `axes`, and joins
    /// what arrives along `joinDim`.
    AllToAll,
    /// Joins the buffers of the devices along `axes` along `joinDim`.
    AllGather
  };

  Kind kind;
  Axes axes;
  Axes targetAxes;
  /// -1 where the kind has none.
  int splitDim = -1;
  int joinDim = -1;
  Sharding result;
};

/// The steps from `from` to `to`, which must not be partial. The tensor shrinks
/// first, moves while it is small, and grows last: it never has fewer
/// shards than at the end that has fewer. On the way it may be split over any
/// of the whole axes in `usable`.
std::vector<ReshardStep> planReshard(const Axes &usable, const Sharding &from,
                                     const Sharding &to);

} // namespace weft

#endif // WEFT_SHARDING_RESHARD_H
