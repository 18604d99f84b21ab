// A matmul of f32 on tensor cores, which round its operands to TF32.
//
// Tiles of both operands flow through a ring of `Stages` in shared memory.

#include "WarpSums.cuh"

/// An operand's tile, which lies as it does in global memory. An index runs
/// along the product's rows or columns.
template <int Size, bool IsAligned, bool DepthIsInner>
struct Panel {
  static constexpr u32 Inner = DepthIsInner ? TileK : Size;
  /// The padding spreads a fragment's elements over all banks.
  static constexpr u32 Pitch = Inner + (DepthIsInner ? 4 : 8);
  static constexpr u32 Bytes = Size * TileK / Inner * Pitch * 4;
  u32 start;

  u32 offsetOf(u32 index, u32 k) const {
    return start + 4 * (DepthIsInner ? index * Pitch + k : k * Pitch + index);
  }

  /// `sourceOf` takes an index and a depth.
  template <class SourceOf>
  void fill(SourceOf sourceOf) const {
    constexpr u32 Width = IsAligned ? 4 : 1;
#pragma unroll 8
    for (u32 first = 0; first < Size * TileK; first += Threads * Width) {
      u32 at = first + threadIdx.x * Width, outer = at / Inner,
          inner = at % Inner;
      u32 index = DepthIsInner ? outer : inner,
          k = DepthIsInner ? inner : outer;
      Source<f32> source = sourceOf(index, k);
      if constexpr (IsAligned)
        copyAsync(offsetOf(index, k), source.at, source.isReal);
      else
        copyWordAsync(offsetOf(index, k), source.at, source.isReal);
    }
  }

  /// This lane's element of the 8x4 block at a corner. The instruction alone
  /// would cut the mantissa short, which biases every sum.
  u32 rounded(u32 index, u32 k) const {
    u32 bits;
    asm("cvt.rna.tf32.f32 %0, %1;"
        : "=r"(bits)
        : "f"(*sharedAt<f32>(offsetOf(index + lane() / 4, k + lane() % 4))));
    return bits;
  }
};

using LhsPanel = Panel<TileM, LhsIsAligned, LhsColumn == 1>;
using RhsPanel = Panel<TileN, RhsIsAligned, RhsColumn != 1>;

struct Stage {
  LhsPanel lhs;
  RhsPanel rhs;

  explicit Stage(u32 iteration)
      : lhs{iteration % Stages * (LhsPanel::Bytes + RhsPanel::Bytes)},
        rhs{lhs.start + LhsPanel::Bytes} {}

  void fillFrom(BlockTask &task) const {
    lhs.fill([&](u32 row, u32 k) { return task.lhsAt(row, k); });
    rhs.fill([&](u32 column, u32 k) { return task.rhsAt(k, column); });
    commitCopies();
    task.advance();
  }

  /// Multiplies 8 of depth, from `k` on.
  void addTo(Sums &sums, u32 k) const {
    u32 right[WarpN / 8][2];
    UNROLL for (int n = 0; n < WarpN / 8; ++n)
        UNROLL for (int i = 0; i < 2; ++i) right[n][i] =
            rhs.rounded(warpColumn() + 8 * n, k + 4 * i);
    UNROLL for (int m = 0; m < WarpM / 16; ++m) {
      u32 left[4];
      UNROLL for (int i = 0; i < 4; ++i) left[i] =
          lhs.rounded(warpRow() + 16 * m + i % 2 * 8, k + i / 2 * 4);
      UNROLL for (int n = 0; n < WarpN / 8; ++n)
          multiplyAdd(sums[m][n], left, right[n]);
    }
  }

  static void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4],
                          const u32 (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};

extern "C" __global__ void __launch_bounds__(Threads)
    weftTf32Matmul(Buffers buffers) {
  BlockTask task(buffers);
#pragma unroll 1
  for (u32 iteration = 0; iteration < Stages - 1; ++iteration)
    Stage(iteration).fillFrom(task);

  Sums sums = {};
#pragma unroll 1
  for (u32 iteration = 0; iteration < task.iterations; ++iteration) {
    // After this barrier, every warp is done with the stage that is refilled.
    awaitCopies<Stages - 2>();
    Stage(iteration + Stages - 1).fillFrom(task);
    UNROLL for (u32 k = 0; k < TileK; k += 8) Stage(iteration).addTo(sums, k);
  }
  awaitCopies<0>();
  finishSums(buffers, task, sums);
}
