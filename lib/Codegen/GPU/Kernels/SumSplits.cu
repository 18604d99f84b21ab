// Adds the products of a matmul's parts of K, in order, and does its epilogue.

#include "Config.h"

extern "C" __global__ void __launch_bounds__(Threads)
    weftSumSplits(Buffers buffers) {
  i64 position = (i64(blockIdx.x) * Threads + threadIdx.x) * Run;
  if (position >= Products)
    return;
  Pack<f32, Run> sum = {};
  UNROLL for (i64 split = 0; split < Splits; ++split) {
    Pack<f32, Run> part =
        load<Run>(buffers.as<f32>(0) + split * Products + position);
    UNROLL for (int i = 0; i < Run; ++i) sum.at[i] += part.at[i];
  }
  finish(buffers, sum, position, position % N);
}
