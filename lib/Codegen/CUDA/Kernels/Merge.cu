// One pass of a merge sort of each row's indices. An element finds its place by
// a binary search in the run that its own is merged with.

#include "Config.h"

inline bool isLess(Operand a, Operand b) { return a < b || (b != b && a == a); }

/// The runs in buffer 1 have `width` elements. At 1, that buffer is not read.
extern "C" __global__ void __launch_bounds__(Threads)
    weftMerge(Buffers buffers, i64 width) {
  i64 position = i64(blockIdx.x) * Threads + threadIdx.x;
  if (position >= Elements)
    return;
  i64 place = position % Length, row = position - place;
  const Operand *values = buffers.as<Operand>(0) + row;
  auto indexAt = [&](i64 at) {
    return width == 1 ? i32(at) : buffers.as<i32>(1)[row + at];
  };
  auto precedes = [&](i32 i, i32 j) {
    Operand a = values[IsDescending ? j : i], b = values[IsDescending ? i : j];
    return isLess(a, b) || (i < j && !isLess(b, a));
  };

  i32 own = indexAt(place);
  i64 other = min((place & -width) ^ width, i64(Length));
  i64 low = other, high = min(other + width, i64(Length));
  while (low < high) {
    i64 middle = (low + high) / 2;
    if (precedes(indexAt(middle), own))
      low = middle + 1;
    else
      high = middle;
  }
  buffers.as<i32>(2)[row + (place & ~width) + low - other] = own;
}
