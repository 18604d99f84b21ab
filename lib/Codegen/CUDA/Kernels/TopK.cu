// A team of `Lanes` threads picks the `Count` best candidates of one segment.
// Each lane offers the best of its own, and only the winner looks for another.

#include "Config.h"

constexpr i64 Segments = divideUp(Candidates, Segment);

/// An index of -1 stands for none, which comes last.
struct Item {
  i32 index;
  Operand value;

  static bool isLess(Operand a, Operand b) {
    return a < b || (b != b && a == a);
  }
  bool precedes(const Item &other) const {
    return index >= 0 && (other.index < 0 || isLess(other.value, value) ||
                          (index < other.index && !isLess(value, other.value)));
  }
};

/// After the first pass, buffer 1 holds the indices of the candidates.
extern "C" __global__ void __launch_bounds__(Threads)
    weftTopK(Buffers buffers) {
  i64 team = (i64(blockIdx.x) * Threads + threadIdx.x) / Lanes;
  i64 row = team / Segments, first = team % Segments * Segment;
  u32 member = threadIdx.x % Lanes;
  // Teams past the last row stay for their warp's shuffles.
  i64 end = row < Rows ? min(first + Segment, i64(Candidates)) : 0;

  auto itemAt = [&](i32 index) {
    return Item{index, index < 0
                           ? Operand()
                           : buffers.as<Operand>(0)[row * Length + index]};
  };
  auto bestAfter = [&](const Item &taken) {
    Item best = itemAt(-1);
    for (i64 at = first + member; at < end; at += Lanes) {
      Item item = itemAt(
          IsFirstPass ? i32(at) : buffers.as<i32>(1)[row * Candidates + at]);
      if (item.precedes(best) && (taken.index < 0 || taken.precedes(item)))
        best = item;
    }
    return best;
  };

  Item offer = bestAfter(itemAt(-1));
#pragma unroll 1
  for (int pick = 0; pick < Count; ++pick) {
    Item winner = offer;
    UNROLL for (int reach = 1; reach < Lanes; reach *= 2) {
      Item other = itemAt(__shfl_xor_sync(WholeWarp, winner.index, reach));
      winner = other.precedes(winner) ? other : winner;
    }
    if (row < Rows && member == 0)
      buffers.as<i32>(IsFirstPass ? 1 : 2)[team * Count + pick] = winner.index;
    if (offer.index >= 0 && offer.index == winner.index && pick + 1 < Count)
      offer = bestAfter(winner);
  }
}
