// A matmul of f32 with no loss of precision, so without tensor cores.
//
// A thread holds one or four 4x4 patches of the tile. While it multiplies from
// shared memory, the next iteration's operands arrive in its registers.

#include "Matmul.cuh"

constexpr int Size = TileM, Patches = Size * Size / Threads == 16 ? 1 : 2;
/// How many threads lie along a side of the tile.
constexpr int Side = Size / 4 / Patches;
/// The padding spreads a transposing store over all banks.
constexpr int Pitch = Size + 4;

/// An operand's tile, which shared memory holds as [depth][Size].
template <i64 DepthStep>
struct Panel {
  static constexpr int Share = Size * TileK / Threads;
  f32 *tile;
  f32 next[Share];

  static u32 indexOf(u32 at) { return DepthStep == 1 ? at / TileK : at % Size; }
  static u32 depthOf(u32 at) { return DepthStep == 1 ? at % TileK : at / Size; }

  /// `sourceOf` takes a row or column of the product, and a depth.
  template <class SourceOf>
  void fetch(SourceOf sourceOf) {
    UNROLL for (int i = 0; i < Share; ++i) {
      u32 at = i * Threads + threadIdx.x;
      Source<f32> source = sourceOf(indexOf(at), depthOf(at));
      next[i] = source.isReal ? *source.at : 0;
    }
  }

  void publish() const {
    UNROLL for (int i = 0; i < Share; ++i) {
      u32 at = i * Threads + threadIdx.x;
      tile[depthOf(at) * Pitch + indexOf(at)] = next[i];
    }
  }
};

/// Where a thread's i-th row or column is in the tile.
inline u32 spread(u32 thread, int i) {
  return (i / 4 * Side + thread) * 4 + i % 4;
}

extern "C" __global__ void __launch_bounds__(Threads)
    weftExactMatmul(Buffers buffers) {
  BlockTask task(buffers);
  Panel<LhsColumn> lhs{sharedAt<f32>(0)};
  Panel<RhsRow> rhs{lhs.tile + TileK * Pitch};
  u32 y = threadIdx.x / Side, x = threadIdx.x % Side;
  f32 sums[4 * Patches][4 * Patches] = {};

  auto fetch = [&] {
    lhs.fetch([&](u32 row, u32 k) { return task.lhsAt(row, k); });
    rhs.fetch([&](u32 column, u32 k) { return task.rhsAt(k, column); });
  };
  fetch();
#pragma unroll 1
  for (u32 iteration = 0; iteration < task.iterations; ++iteration) {
    lhs.publish();
    rhs.publish();
    __syncthreads();
    task.advance();
    fetch();
    UNROLL for (int k = 0; k < TileK; ++k) {
      Pack<f32, 4> left[Patches], right[Patches];
      UNROLL for (int p = 0; p < Patches; ++p) {
        left[p] = load<4>(lhs.tile + k * Pitch + spread(y, 4 * p));
        right[p] = load<4>(rhs.tile + k * Pitch + spread(x, 4 * p));
      }
      UNROLL for (int m = 0; m < 4 * Patches; ++m)
          UNROLL for (int n = 0; n < 4 * Patches; ++n) sums[m][n] =
              fmaf(left[m / 4].at[m % 4], right[n / 4].at[n % 4], sums[m][n]);
    }
    __syncthreads();
  }

  // Registers cannot be indexed, and the epilogue should be compiled only for
  // one row.
#pragma unroll 1
  for (int row = 0; row < 4 * Patches; ++row)
    UNROLL for (int n = 0; n < 4 * Patches; n += Run) {
      Pack<f32, Run> product = {};
      UNROLL for (int m = 0; m < 4 * Patches; ++m) if (m == row)
          UNROLL for (int i = 0; i < Run; ++i) product.at[i] = sums[m][n + i];
      task.finishAt(buffers, spread(y, row), spread(x, n), product);
    }
}
