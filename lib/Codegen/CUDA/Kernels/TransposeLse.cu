// Copies logsumexps from [batch, queries, heads] to [batch, heads, queries],
// the only order in which cuDNN's gradient reads them before version 9.26.

#include "Config.h"

extern "C" __global__ void __launch_bounds__(Threads)
    weftTransposeLse(Buffers buffers) {
  i64 to = i64(blockIdx.x) * Threads + threadIdx.x;
  i64 query = to % Queries, head = to / Queries % Heads,
      example = to / Queries / Heads;
  if (example < Examples)
    buffers.as<f32>(1)[to] =
        buffers.as<f32>(0)[(example * Queries + query) * Heads + head];
}
