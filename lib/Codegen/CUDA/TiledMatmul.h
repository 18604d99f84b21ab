// Chooses the tiles of one of Weft's own matmul kernels, and specializes it.

#ifndef WEFT_CODEGEN_CUDA_TILEDMATMUL_H
#define WEFT_CODEGEN_CUDA_TILEDMATMUL_H

#include "CudaConfig.h"
#include "PlanBuilder.h"
#include "weft/Transforms/Epilogue.h"

namespace weft::ir::gpu {

struct Tiling {
  int64_t rows, columns, depth, threads, sharedBytes;
  int64_t warpColumns = 0, stages = 0;

  int64_t blocksFor(const MatmulStep &step, int64_t spareTiles = 0) const {
    return Shape(step.batch).elements() *
           (llvm::divideCeilSigned(step.m, rows) + spareTiles) *
           llvm::divideCeilSigned(step.n, columns);
  }
};

/// How the blocks find their operands, as Kernels/Matmul.cuh describes.
struct MatmulTask {
  /// For a TASK_HEADER.
  CudaConfig config;
  /// How many neighbours in memory each operand's elements come in. By default,
  /// those of a whole row.
  int64_t lhsRun = 0, rhsRun = 0;
  /// Tiles of rows, besides those that the step's rows fill.
  int64_t spareTiles = 0;
  bool maySplitDepth = true;
};

class TiledMatmul {
public:
  /// The step's buffers from `firstResult` on are written. Without an epilogue,
  /// that one gets the product, rounded to its dtype.
  TiledMatmul(PlanBuilder &builder, const MatmulStep &step, int firstResult,
              const Epilogue *epilogue, MatmulTask task = {});

  std::string describe() const;
  LaunchSequence plan();

private:
  bool isAligned(int operand) const;
  int64_t splitsFor(const Tiling &candidate) const;
  Tiling chooseTiling() const;
  int64_t sumCount() const;
  std::string finishCode(int first) const;
  CudaConfig configure(int first, bool isFinal) const;

  PlanBuilder &builder;
  const MatmulStep &step;
  int firstResult;
  const Epilogue *epilogue;
  MatmulTask task;
  bool isExact, lhsAligned, rhsAligned;
  /// How many neighbours of the product a thread finishes at once.
  int64_t run;
  /// With this many, most multiprocessors have a block.
  int64_t enoughBlocks;
  Tiling tiling;
  int64_t splits;
};

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_CUDA_TILEDMATMUL_H
