#include "TiledMatmul.h"

#include "EpilogueCode.h"

namespace weft::ir::gpu {

/// A split gets at least this much of the depth.
constexpr int64_t MinDepth = 512, MaxSplits = 16;

static Tiling tensorTiling(int64_t rows, int64_t columns, int64_t warpColumns) {
  constexpr int64_t Depth = 32, Stages = 4;
  return {rows,
          columns,
          Depth,
          64 * columns / warpColumns,
          Stages * (rows + columns) * Depth * 2,
          warpColumns,
          Stages};
}

static Tiling tf32Tiling(int64_t size, int64_t stages) {
  constexpr int64_t Depth = 32;
  // A panel has 4 elements of padding for each index, or 8 for each depth.
  int64_t panelBytes = size * (Depth + 4) * 4;
  return {size, size, Depth, 128, stages * 2 * panelBytes, size / 2, stages};
}

static Tiling exactTiling(int64_t size, int64_t threads) {
  return {size, size, 8, threads, (size + 4) * 8 * 2 * 4};
}

/// A function from the number of a batch element to where its matrix starts.
static std::string startFunction(const char *name, const MatmulStep &step,
                                 const MatmulStep::Strides &strides) {
  std::string sum = "0";
  for (auto [size, inner, stride] :
       llvm::zip(step.batch, Shape(step.batch).strides(), strides.batch))
    absl::StrAppendFormat(&sum, " + batch / %d %% %d * %dLL", inner, size,
                          stride);
  return absl::StrFormat("inline i64 %s(u32 batch) { return %s; }", name, sum);
}

TiledMatmul::TiledMatmul(PlanBuilder &builder, const MatmulStep &step,
                         int firstResult, const Epilogue *epilogue,
                         MatmulTask task)
    : builder(builder), step(step), firstResult(firstResult),
      epilogue(epilogue), task(std::move(task)),
      isExact(step.operandType == DType::F32 && !step.allowsTf32),
      lhsAligned(isAligned(0)), rhsAligned(isAligned(1)),
      run(step.n % 4 == 0 ? 4 : 1),
      enoughBlocks(
          std::max<int64_t>(builder.target().getMultiprocessors() * 3 / 4, 1)),
      tiling(chooseTiling()), splits(splitsFor(tiling)) {}

/// Whether every run of 16 bytes along the operand's memory is aligned.
bool TiledMatmul::isAligned(int operand) const {
  int64_t length = operand == 0 ? task.lhsRun : task.rhsRun;
  // The other strides are multiples of the innermost size.
  if (length == 0)
    length = operand == 0 ? (step.lhs.column == 1 ? step.k : step.m)
                          : (step.rhs.column == 1 ? step.n : step.k);
  return builder.alignmentOf(operand) == 16 &&
         length * byteWidth(step.operandType) % 16 == 0;
}

std::string TiledMatmul::describe() const {
  std::string text = absl::StrCat(isExact           ? "exact "
                                  : step.allowsTf32 ? "tf32 "
                                                    : "tensor cores ",
                                  tiling.rows, "x", tiling.columns);
  if (!isExact && !(lhsAligned && rhsAligned))
    text += ", unaligned";
  if (splits > 1)
    absl::StrAppend(&text, ", k in ", splits, " parts");
  return text;
}

/// Split-K costs a launch and a pass over each part's product, so it goes no
/// further than filling the GPU takes.
int64_t TiledMatmul::splitsFor(const Tiling &candidate) const {
  return std::clamp<int64_t>(
      std::min(llvm::divideCeilSigned(enoughBlocks, candidate.blocksFor(step)),
               step.k / MinDepth),
      1, task.maySplitDepth ? MaxSplits : 1);
}

/// The largest that fills the GPU and is not mostly padding. The very largest
/// must do so without splits.
Tiling TiledMatmul::chooseTiling() const {
  std::vector<Tiling> choices = {tensorTiling(128, 256, 64),
                                 tensorTiling(128, 128, 64),
                                 tensorTiling(64, 64, 32)};
  if (isExact)
    choices = {exactTiling(128, 256), exactTiling(64, 256),
               exactTiling(32, 64)};
  else if (step.allowsTf32)
    choices = {tf32Tiling(128, 2), tf32Tiling(64, 3)};
  // These loads pass through registers.
  else if (!lhsAligned || !rhsAligned || isFloat8(step.operandType))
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

int64_t TiledMatmul::sumCount() const {
  return !epilogue || !epilogue->depthSums   ? 0
         : epilogue->depthSums->operand == 0 ? step.m
                                             : step.n;
}

std::string TiledMatmul::finishCode(int first) const {
  if (epilogue)
    return epilogueCode(*epilogue, builder, first, run);
  return absl::StrFormat("using Result = %s;\n"
                         "Pack<Result, Run> rounded;\n"
                         "UNROLL for (int i = 0; i < Run; ++i) rounded.at[i] = "
                         "Result(own.at[i]);\n"
                         "if (isInside) store(buffers.as<Result>(%d) + row * N "
                         "+ column, rounded);\n",
                         cudaTypeOf(builder.plan.dtypes[firstResult]),
                         first + firstResult - 2);
}

/// The step's buffers after the operands are the kernel's from `first` on.
CudaConfig TiledMatmul::configure(int first, bool isFinal) const {
  auto sums = sumCount() > 0 ? *epilogue->depthSums : Epilogue::DepthSums();
  CudaConfig config = task.config;
  config.setType("Stored", step.operandType)
      .setType("Operand",
               isFloat8(step.operandType) ? DType::BF16 : step.operandType)
      .set("M", step.m)
      .set("N", step.n)
      .set("K", step.k)
      .set("Products", Shape(step.batch).elements() * step.m * step.n)
      .set("Run", run)
      .set("Splits", splits)
      .set("PairDistance", epilogue ? epilogue->pairDistance : 0)
      .set("SumCount", sumCount())
      .set("SumsRhs", sums.operand)
      .set("SumsBuffer", first + firstResult - 2 + sums.result)
      .set("SpareTiles", task.spareTiles)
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
      isFinal && builder.needsCode() ? finishCode(first) : "", "}"));
}

LaunchSequence TiledMatmul::plan() {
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
                 first.size(), tiling.blocksFor(step, task.spareTiles) * splits,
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

} // namespace weft::ir::gpu
