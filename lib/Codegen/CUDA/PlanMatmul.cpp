// Chooses a matmul's tiles, and specializes its kernel.

#include "CudaConfig.h"
#include "EpilogueCode.h"
#include "Kernels.h"
#include "Plans.h"

namespace weft::ir::gpu {
namespace {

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

Tiling tf32Tiling(int64_t size, int64_t stages) {
  constexpr int64_t Depth = 32;
  // A panel has 4 elements of padding for each index, or 8 for each depth.
  int64_t panelBytes = size * (Depth + 4) * 4;
  return {size, size, Depth, 128, stages * 2 * panelBytes, size / 2, stages};
}

Tiling exactTiling(int64_t size, int64_t threads) {
  return {size, size, 8, threads, (size + 4) * 8 * 2 * 4};
}

/// Whether every run of 16 bytes along the operand's memory is aligned.
bool isAligned(const MatmulStep::Strides &strides, int64_t rows,
               int64_t columns, DType dtype, int64_t alignment) {
  // The other strides are multiples of the innermost size.
  return alignment == 16 &&
         (strides.column == 1 ? columns : rows) * byteWidth(dtype) % 16 == 0;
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
                const Epilogue &epilogue)
      : builder(builder), step(step), epilogue(epilogue),
        firstResult(int(epilogue.op->getNumOperands())),
        isExact(step.operandType == DType::F32 && !step.allowsTf32),
        lhsAligned(isAligned(step.lhs, step.m, step.k, step.operandType,
                             builder.alignmentOf(0))),
        rhsAligned(isAligned(step.rhs, step.k, step.n, step.operandType,
                             builder.alignmentOf(1))),
        run(step.n % 4 == 0 ? 4 : 1),
        enoughBlocks(std::max<int64_t>(
            builder.target().getMultiprocessors() * 3 / 4, 1)),
        tiling(chooseTiling()), splits(splitsFor(tiling)) {}

  void plan() {
    KernelChoices &plan = builder.plan;
    plan.description = absl::StrCat(isExact           ? "exact "
                                    : step.allowsTf32 ? "tf32 "
                                                      : "tensor cores ",
                                    tiling.rows, "x", tiling.columns);
    if (!isExact && !(lhsAligned && rhsAligned))
      plan.description += ", unaligned";
    if (splits > 1)
      absl::StrAppend(&plan.description, ", k in ", splits, " parts");
    if (mlir::Block &body = epilogue.op->getRegion(0).front();
        !llvm::hasSingleElement(body.without_terminator()))
      plan.description += ", then " + nameOf(body);
    if (epilogue.pairDistance > 0)
      plan.description += ", paired columns";
    if (epilogue.depthSums)
      plan.description += ", depth sums";
    if (llvm::any_of(epilogue.ranges, [](const Epilogue::Range &range) {
          return llvm::any_of(range.stores,
                              std::mem_fn(&Epilogue::Store::sumsGroups));
        }))
      plan.description += ", group sums";
    plan.routines = {ownRoutine(), planLibraryMatmul(builder, epilogue)};
  }

private:
  /// Split-K costs a launch and a pass over each part's product, so it goes no
  /// further than filling the GPU takes.
  int64_t splitsFor(const Tiling &candidate) const {
    return std::clamp<int64_t>(
        std::min(
            llvm::divideCeilSigned(enoughBlocks, candidate.blocksFor(step)),
            step.k / MinDepth),
        1, MaxSplits);
  }

  /// The largest that fills the GPU and is not mostly padding. The very largest
  /// must do so without splits.
  Tiling chooseTiling() const {
    std::vector<Tiling> choices = {tensorTiling(128, 256, 64),
                                   tensorTiling(128, 128, 64),
                                   tensorTiling(64, 64, 32)};
    if (isExact)
      choices = {exactTiling(128, 256), exactTiling(64, 256),
                 exactTiling(32, 64)};
    else if (step.allowsTf32)
      choices = {tf32Tiling(128, 2), tf32Tiling(64, 3)};
    else if (!lhsAligned || !rhsAligned) // Those loads pass through registers.
      choices = {tensorTiling(128, 128, 32), tensorTiling(64, 64, 32)};
    for (const Tiling &choice : choices)
      if (choice.sharedBytes <= builder.target().getSharedBytes() &&
          2 * step.m > choice.rows && 2 * step.n > choice.columns &&
          choice.blocksFor(step) *
                  (choice.columns > choice.rows ? 1 : splitsFor(choice)) >=
              enoughBlocks)
        return choice;
    return choices.back();
  }

  int64_t sumCount() const {
    const auto &sums = epilogue.depthSums;
    return !sums ? 0 : sums->operand == 0 ? step.m : step.n;
  }

  /// The step's buffers after the operands are the kernel's from `first` on.
  CudaConfig configure(int first, bool isFinal) const {
    auto sums = epilogue.depthSums.value_or(Epilogue::DepthSums());
    CudaConfig config;
    config.setType("Operand", step.operandType)
        .set("M", step.m)
        .set("N", step.n)
        .set("K", step.k)
        .set("Products", Shape(step.batch).elements() * step.m * step.n)
        .set("Run", run)
        .set("Splits", splits)
        .set("PairDistance", epilogue.pairDistance)
        .set("SumCount", sumCount())
        .set("SumsRhs", sums.operand)
        .set("SumsBuffer", first + firstResult - 2 + sums.result)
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
        "inline void finish(const Buffers &buffers, const Pack<f32, Run> &own, "
        "const Pack<f32, Run> &partner, u64 row, u64 column, bool isInside) "
        "{\n",
        isFinal && builder.needsCode()
            ? epilogueCode(epilogue, builder, first, run)
            : "",
        "}"));
  }

  LaunchSequence ownRoutine() {
    std::vector<int> last = builder.buffers(), first = {0, 1};
    last.erase(last.begin(), last.begin() + 2);
    size_t extraReads = firstResult - 2;
    int64_t elements = Shape(step.batch).elements() * step.m * step.n;
    if (splits > 1)
      first.push_back(
          builder.addScratch({DType::F32, {splits, elements + sumCount()}}));
    else
      llvm::append_range(first, last);
    LaunchSequence routine;
    routine.launches.push_back(builder.addKernel(
        configure(2, splits == 1)
            .draft(isExact           ? "ExactMatmul"
                   : step.allowsTf32 ? "Tf32Matmul"
                                     : "TensorMatmul",
                   first.size(), tiling.blocksFor(step) * splits,
                   tiling.threads, tiling.sharedBytes),
        first, splits > 1 ? 2 : 2 + extraReads));
    if (splits > 1) {
      last.insert(last.begin(), first.back());
      routine.launches.push_back(builder.addKernel(
          configure(1, true).draft(
              "SumSplits", last.size(),
              llvm::divideCeilSigned(std::max(elements / run, sumCount()), 128),
              128),
          last, 1 + extraReads));
    }
    return routine;
  }

  PlanBuilder &builder;
  const MatmulStep &step;
  const Epilogue &epilogue;
  /// The position of the first result's buffer.
  int firstResult;
  bool isExact, lhsAligned, rhsAligned;
  /// How many neighbours of the product a thread finishes at once.
  int64_t run;
  /// With this many, most multiprocessors have a block.
  int64_t enoughBlocks;
  Tiling tiling;
  int64_t splits;
};

} // namespace

void planMatmul(PlanBuilder &builder, const MatmulStep &step,
                const Epilogue &epilogue) {
  MatmulPlanner(builder, step, epilogue).plan();
}

} // namespace weft::ir::gpu
