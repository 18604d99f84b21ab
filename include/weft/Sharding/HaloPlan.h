// Plans how devices get elements that lie across the edges of their shards.
//
// With shards of 4, x[1:] wants the window {offset 1, step 4, width 4}:
//
//   shards    [0 1 2 3] [4 5 6 7] [8 9 _ _]
//   windows     [1 2 3 4] [5 6 7 8] [9 _ _ _]
//
// That takes two transfers: each device keeps its last three elements, and gets
// the first of the next device.

#ifndef WEFT_SHARDING_HALOPLAN_H
#define WEFT_SHARDING_HALOPLAN_H

#include <cstdint>
#include <vector>

namespace weft {

/// A dimension of `size` elements that lies in `ways` shards of `shard`.
struct SplitDim {
  int64_t size, shard, ways;
};

/// The device at position p wants `width` elements from offset + p * step on.
/// Elements that the dimension does not have are left out.
struct Window {
  int64_t offset, step, width;

  int64_t startAt(int64_t position) const { return offset + position * step; }
};

/// Each device gets the same part of some device's shard.
struct Transfer {
  int64_t start = 0, length = 0;
  /// For each position, the one that it gets the part from: its own if it needs
  /// none.
  std::vector<int64_t> sources;
};

/// Transfers that together cover every window.
std::vector<Transfer> planWindows(const SplitDim &dim, const Window &window);

/// To how many other positions the busiest of `sources` sends.
int64_t fanOut(const std::vector<int64_t> &sources);

/// The sources that move everything `by` positions on, in a ring.
std::vector<int64_t> rotation(int64_t ways, int64_t by);

} // namespace weft

#endif // WEFT_SHARDING_HALOPLAN_H
