// Which part of a matmul a block does.
//
// Buffers 0 and 1 are the operands. Config.h has `finish`, which takes `Run`
// neighbours of the product with their position and column, does the epilogue,
// and stores. With `Splits`, each part of K has a product of its own, and
// SumSplits.cu does the epilogue.

#ifndef WEFT_CODEGEN_GPU_KERNELS_MATMUL_CUH
#define WEFT_CODEGEN_GPU_KERNELS_MATMUL_CUH

#include "Config.h"

struct BlockTask {
  static constexpr i64 TilesM = divideUp(M, TileM), TilesN = divideUp(N, TileN);
  static constexpr i64 Rounds = divideUp(divideUp(K, TileK), Splits);
  /// Blocks that run together go down this many tiles before they go across, so
  /// that both operands come from L2.
  static constexpr u32 Band = TilesM < 8 ? TilesM : 8;

  /// At the tile's first row or column, and first depth.
  const Operand *lhs, *rhs;
  /// How much is left from there.
  i64 rows, columns, depth;
  i64 firstColumn, firstPosition;

  explicit BlockTask(const Buffers &buffers) {
    u32 number = blockIdx.x, tile = takeDigit(number, TilesM * TilesN);
    u32 split = takeDigit(number, Splits), batch = number;
    u32 top = tile / (Band * TilesN) * Band, inBand = tile % (Band * TilesN);
    u32 height = TilesM % Band == 0 ? Band : min(Band, u32(TilesM) - top);
    i64 m = i64(top + inBand % height) * TileM, k = split * Rounds * TileK;
    firstColumn = i64(inBand / height) * TileN;
    lhs = buffers.as<Operand>(0) + lhsStart(batch) + m * LhsRow + k * LhsColumn;
    rhs = buffers.as<Operand>(1) + rhsStart(batch) + k * RhsRow +
          firstColumn * RhsColumn;
    rows = M % TileM == 0 ? TileM : M - m;
    columns = N % TileN == 0 ? TileN : N - firstColumn;
    depth = min(K - k, Rounds * TileK);
    firstPosition = i64(split) * Products + resultStart(batch) + m * ResultRow +
                    firstColumn;
  }

  void advance() {
    lhs += i64(TileK) * LhsColumn;
    rhs += i64(TileK) * RhsRow;
    depth -= TileK;
  }

  void finishAt(const Buffers &buffers, u32 row, u32 column,
                const Pack<f32, Run> &product) const {
    if (row < rows && column < columns)
      finish(buffers, product, firstPosition + i64(row) * ResultRow + column,
             firstColumn + column);
  }
};

#endif // WEFT_CODEGEN_GPU_KERNELS_MATMUL_CUH
