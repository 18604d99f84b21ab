// Chooses a matmul's tiles, and specializes its kernel.

#include "../Kernels.h"
#include "CudaConfig.h"
#include "EpilogueCode.h"
#include "Plans.h"

namespace weft::ir::gpu {
namespace {

/// About as many as the largest GPUs have multiprocessors.
constexpr int64_t EnoughBlocks = 128;
/// A split gets at least this much of the depth.
constexpr int64_t MinDepth = 512, MaxSplits = 16;

struct Tiling {
  int64_t rows, columns, depth, threads, sharedBytes;
  int64_t warpColumns = 0, stages = 0;

  int64_t blocksFor(const MatmulStep &step) const {
    return Shape(step.batch).elements() * llvm::divideCeilSigned(step.m, rows) *
           llvm::divideCeilSigned(step.n, columns);
  }
};

Tiling tensorTiling(int64_t rows, int64_t columns, int64_t warpColumns) {
  constexpr int64_t Depth = 32, Stages = 4;
  return {rows,
          columns,
          Depth,
          64 * columns / warpColumns,
          Stages * (rows + columns) * Depth * 2,
          warpColumns,
          Stages};
}

Tiling exactTiling(int64_t size, int64_t threads) {
  return {size, size, 8, threads, (size + 4) * 8 * 2 * 4};
}

/// Whether every run of 8 elements along the operand's memory is aligned.
bool isAligned(const MatmulStep::Strides &strides, int64_t rows,
               int64_t columns, int64_t alignment) {
  // The other strides are multiples of the innermost size.
  return alignment == 16 && (strides.column == 1 ? columns : rows) % 8 == 0;
}

/// A function from the number of a batch element to where its matrix starts.
std::string startFunction(const char *name, const MatmulStep &step,
                          const MatmulStep::Strides &strides) {
  std::string sum = "0";
  for (auto [size, inner, stride] :
       llvm::zip(step.batch, Shape(step.batch).strides(), strides.batch))
    absl::StrAppendFormat(&sum, " + batch / %d %% %d * %dLL", inner, size,
                          stride);
  return absl::StrFormat("inline i64 %s(u32 batch) { return %s; }", name, sum);
}

class MatmulPlanner {
public:
  MatmulPlanner(PlanBuilder &builder, const MatmulStep &step,
                const std::optional<Epilogue> &epilogue)
      : builder(builder), step(step), epilogue(epilogue),
        product(epilogue ? 1 + int(epilogue->fusion->getNumOperands()) : 2),
        isExact(step.operandType == DType::F32),
        lhsAligned(isAligned(step.lhs, step.m, step.k, builder.alignmentOf(0))),
        rhsAligned(isAligned(step.rhs, step.k, step.n, builder.alignmentOf(1))),
        run(step.n % 4 == 0 && builder.plan.alignment == 16 ? 4 : 1),
        tiling(chooseTiling()), splits(splitsFor(tiling)) {}

  void plan() {
    GpuPlan &plan = builder.plan;
    plan.description = absl::StrCat(isExact ? "exact " : "tensor cores ",
                                    tiling.rows, "x", tiling.columns);
    if (!isExact && !(lhsAligned && rhsAligned))
      plan.description += ", unaligned";
    if (splits > 1)
      absl::StrAppend(&plan.description, ", k in ", splits, " parts");
    GpuRoutine library{.kind = GpuRoutine::Kind::CublasLt,
                       .matmul = {.output = product}};
    if (epilogue) {
      plan.description += ", then " + nameOf(epilogue->fusion);
      std::erase(plan.answers, product);
      std::vector<int> buffers = finishBuffers();
      buffers.insert(buffers.begin() + epilogue->product, product);
      library.launches = {launchFusion(builder, epilogue->fusion, buffers)};
    }
    plan.routines = {ownRoutine(), library};
  }

private:
  int64_t splitsFor(const Tiling &candidate) const {
    return std::clamp<int64_t>(
        std::min(2 * EnoughBlocks / candidate.blocksFor(step),
                 step.k / MinDepth),
        1, candidate.blocksFor(step) < EnoughBlocks ? MaxSplits : 1);
  }

  /// The largest that fills the GPU and is not mostly padding.
  Tiling chooseTiling() const {
    std::vector<Tiling> choices = {tensorTiling(128, 256, 64),
                                   tensorTiling(128, 128, 64),
                                   tensorTiling(64, 64, 32)};
    if (isExact)
      choices = {exactTiling(128, 256), exactTiling(64, 256),
                 exactTiling(32, 64)};
    else if (!lhsAligned || !rhsAligned) // Those loads pass through registers.
      choices = {tensorTiling(128, 128, 32), tensorTiling(64, 64, 32)};
    for (const Tiling &choice : choices)
      if (2 * step.m > choice.rows && 2 * step.n > choice.columns &&
          choice.blocksFor(step) * splitsFor(choice) >= EnoughBlocks)
        return choice;
    return choices.back();
  }

  /// What `finish` reads and writes.
  std::vector<int> finishBuffers() const {
    std::vector<int> buffers = builder.buffers();
    std::erase_if(buffers,
                  [&](int i) { return i < 2 || (epilogue && i == product); });
    return buffers;
  }

  /// `finish` gets the buffers from `first` on.
  CudaConfig configure(int first, bool isFinal) const {
    CudaConfig config;
    config.setType("Operand", step.operandType)
        .set("M", step.m)
        .set("N", step.n)
        .set("K", step.k)
        .set("Products", Shape(step.batch).elements() * step.m * step.n)
        .set("Run", run)
        .set("Splits", splits)
        .set("TileM", tiling.rows)
        .set("TileN", tiling.columns)
        .set("TileK", tiling.depth)
        .set("WarpN", tiling.warpColumns)
        .set("Stages", tiling.stages)
        .set("LhsIsAligned", lhsAligned)
        .set("RhsIsAligned", rhsAligned)
        .set("LhsRow", step.lhs.row)
        .set("LhsColumn", step.lhs.column)
        .set("RhsRow", step.rhs.row)
        .set("RhsColumn", step.rhs.column)
        .set("ResultRow", step.result.row)
        .add(startFunction("lhsStart", step, step.lhs))
        .add(startFunction("rhsStart", step, step.rhs))
        .add(startFunction("resultStart", step, step.result));
    return config.add(absl::StrCat(
        "inline void finish(const Buffers &buffers, const Pack<f32, Run> "
        "&product, "
        "i64 position, i64 column) {\n",
        epilogue && isFinal ? epilogueCode(*epilogue, first)
                            : absl::StrCat("store(buffers.as<f32>(", first,
                                           ") + position, product);"),
        "}"));
  }

  GpuRoutine ownRoutine() {
    std::vector<int> last = finishBuffers(), first = {0, 1};
    size_t extraReads = product - 2;
    int64_t elements = Shape(step.batch).elements() * step.m * step.n;
    if (splits > 1)
      first.push_back(builder.addScratch({DType::F32, {splits, elements}}));
    else
      llvm::append_range(first, last);
    GpuRoutine routine;
    routine.launches.push_back(builder.addKernel(
        configure(2, splits == 1)
            .draft(isExact ? "ExactMatmul" : "TensorMatmul", first.size(),
                   tiling.blocksFor(step) * splits, tiling.threads,
                   tiling.sharedBytes),
        first, splits > 1 ? 2 : 2 + extraReads));
    if (splits > 1) {
      last.insert(last.begin(), first.back());
      routine.launches.push_back(builder.addKernel(
          configure(1, true).draft("SumSplits", last.size(),
                                   llvm::divideCeilSigned(elements / run, 128),
                                   128),
          last, 1 + extraReads));
    }
    return routine;
  }

  PlanBuilder &builder;
  const MatmulStep &step;
  const std::optional<Epilogue> &epilogue;
  /// The position of its buffer.
  int product;
  bool isExact, lhsAligned, rhsAligned;
  /// How many neighbours of the product a thread finishes at once.
  int64_t run;
  Tiling tiling;
  int64_t splits;
};

} // namespace

void planMatmul(PlanBuilder &builder, const MatmulStep &step,
                const std::optional<Epilogue> &epilogue) {
  MatmulPlanner(builder, step, epilogue).plan();
}

} // namespace weft::ir::gpu
