// A matmul of bf16 or f16 on tensor cores.
//
// Tiles of both operands flow through a ring of `Stages` in shared memory. Each
// warp holds half of the tile's rows and `WarpN` of its columns, and loads the
// next 16 of depth into registers while it multiplies the last.

#include "Matmul.cuh"
#include "TensorCore.cuh"

constexpr int WarpM = TileM / 2, Slices = TileK / 16;
constexpr bool LhsIsTransposed = LhsColumn != 1,
               RhsIsTransposed = RhsColumn == 1;
/// Each lies as it does in global memory.
using LhsTile =
    Tile<LhsIsTransposed ? TileK : TileM, LhsIsTransposed ? TileM : TileK>;
using RhsTile =
    Tile<RhsIsTransposed ? TileK : TileN, RhsIsTransposed ? TileN : TileK>;
using Sums = f32[WarpM / 16][WarpN / 8][4];

inline u32 warpRow() { return warp() % 2 * WarpM; }
inline u32 warpColumn() { return warp() / 2 * WarpN; }

struct Stage {
  LhsTile lhs;
  RhsTile rhs;

  explicit Stage(u32 round)
      : lhs{round % Stages * (LhsTile::Bytes + RhsTile::Bytes)},
        rhs{lhs.start + LhsTile::Bytes} {}

  void fillFrom(BlockTask &task) const {
    if constexpr (LhsIsTransposed)
      lhs.fill<LhsIsAligned>(task.lhs, LhsColumn, task.depth, task.rows);
    else
      lhs.fill<LhsIsAligned>(task.lhs, LhsRow, task.rows, task.depth);
    if constexpr (RhsIsTransposed)
      rhs.fill<RhsIsAligned>(task.rhs, RhsRow, task.depth, task.columns);
    else
      rhs.fill<RhsIsAligned>(task.rhs, RhsColumn, task.columns, task.depth);
    commitCopies();
    task.advance();
  }
};

/// A warp's operands for 16 of depth.
struct Slice {
  Fragment left[WarpM / 16], right[WarpN / 16];

  void loadFrom(const Stage &stage, u32 k) {
    UNROLL for (int m = 0; m < WarpM / 16; ++m)
        stage.lhs.loadLeft<LhsIsTransposed>(left[m], warpRow() + 16 * m, k);
    UNROLL for (int n = 0; n < WarpN / 16; ++n)
        stage.rhs.loadRight<RhsIsTransposed>(right[n], warpColumn() + 16 * n,
                                             k);
  }

  void addTo(Sums &sums) const {
    UNROLL for (int m = 0; m < WarpM / 16; ++m)
        UNROLL for (int n = 0; n < WarpN / 16; ++n)
            multiplyAdd(sums[m], n, left[m], right[n]);
  }
};

/// Sixteen rows at a time pass through shared memory, after which neighbouring
/// lanes hold neighbouring columns.
inline void finishSums(const Buffers &buffers, const BlockTask &task,
                       const Sums &sums) {
  constexpr int Pitch = WarpN + 8;
  f32 *slab = sharedAt<f32>(0) + warp() * 16 * Pitch;
#pragma unroll 1
  for (int turn = 0; turn < WarpM / 16; ++turn) {
    // Registers cannot be indexed, and the epilogue should be compiled once.
    UNROLL for (int m = 0; m < WarpM / 16; ++m) if (m == turn)
        UNROLL for (int n = 0; n < WarpN / 8; ++n)
            UNROLL for (int i = 0; i < 4; i += 2)
                store(slab + rowOfSum(i) * Pitch + 8 * n + columnOfSum(i),
                      Pack<f32, 2>{sums[m][n][i], sums[m][n][i + 1]});
    __syncwarp();
#pragma unroll 2
    for (u32 at = lane() * Run; at < 16 * WarpN; at += 32 * Run)
      task.finishAt(buffers, warpRow() + 16 * turn + at / WarpN,
                    warpColumn() + at % WarpN,
                    load<Run>(slab + at / WarpN * Pitch + at % WarpN));
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(Threads)
    weftTensorMatmul(Buffers buffers) {
  BlockTask task(buffers);
#pragma unroll 1
  for (u32 round = 0; round < Stages - 1; ++round)
    Stage(round).fillFrom(task);
  awaitCopies<Stages - 2>();

  Sums sums = {};
  Slice slices[2];
  slices[0].loadFrom(Stage(0), 0);
#pragma unroll 1
  for (u32 round = 0; round < BlockTask::Rounds; ++round) {
    UNROLL for (int i = 0; i < Slices; ++i) {
      bool isLast = i + 1 == Slices;
      if (isLast)
        awaitCopies<Stages - 2>();
      slices[(i + 1) % 2].loadFrom(Stage(round + isLast),
                                   (i + 1) % Slices * 16);
      // Every warp was done with this stage at the last round's barrier.
      if (i == 0)
        Stage(round + Stages - 1).fillFrom(task);
      slices[i % 2].addTo(sums);
    }
  }
  awaitCopies<0>();
  finishSums(buffers, task, sums);
}
