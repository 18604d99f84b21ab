// A team of `Lanes` threads walks along one segment of a row. Shuffles scan the
// elements that its lanes hold, and a carry links one stride to the next.

#include "Config.h"

constexpr i64 Segments = divideUp(Length, Segment);
/// Buffer 1 then holds the running totals of the segments.
constexpr bool HasOffsets = Segments > 1 && !OnlyTotals;

extern "C" __global__ void __launch_bounds__(Threads)
    weftPrefixSum(Buffers buffers) {
  const Number *terms = buffers.as<Number>(0);
  Number *sums = buffers.as<Number>(HasOffsets ? 2 : 1);
  i64 team = (i64(blockIdx.x) * Threads + threadIdx.x) / Lanes;
  i64 row = team / Segments, first = team % Segments * Segment;
  u32 member = threadIdx.x % Lanes;
  // Teams past the last row stay for their warp's shuffles.
  bool hasRow = row < Rows;

  Number carry = 0;
  if (HasOffsets && hasRow && first > 0)
    carry = buffers.as<Number>(1)[team - 1];
#pragma unroll 4
  for (int done = 0; done < Segment; done += Lanes) {
    i64 place = first + done + member;
    i64 at = row * Length + (IsReversed ? Length - 1 - place : place);
    bool isInside = hasRow && place < Length;
    Number sum = isInside ? terms[at] : 0;
    UNROLL for (u32 reach = 1; reach < Lanes; reach *= 2) {
      Number earlier = __shfl_up_sync(WholeWarp, sum, reach, Lanes);
      sum = member >= reach ? earlier + sum : sum;
    }
    sum += carry;
    if (!OnlyTotals && isInside)
      sums[at] = sum;
    carry = __shfl_sync(WholeWarp, sum, Lanes - 1, Lanes);
  }
  if (OnlyTotals && hasRow && member == 0)
    sums[team] = carry;
}
