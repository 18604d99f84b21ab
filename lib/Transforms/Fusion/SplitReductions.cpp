// Turns one long reduction into several short ones.

#include "ProgramPass.h"
#include "weft/Dialect/RowPlan.h"

namespace weft::ir {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "weft/Transforms/Passes.h.inc"

/// Reductions of at most this many elements are left alone.
constexpr int64_t Short = 8192;
/// So are those up to this length, if there are enough to share out.
constexpr int64_t Long = 1 << 17, Enough = 16;
constexpr int64_t ColumnBlock = 128, EnoughColumns = 1 << 17;
/// With fewer rows in a block, its partial sums would be much of its traffic.
constexpr int64_t MinBlockRows = 16;

static bool isTooLong(const Shape &shape, ArrayRef<int64_t> dims) {
  int64_t length = pick(shape, dims).elements();
  return shape.elements() > 0 &&
         length > (shape.elements() / length >= Enough ? Long : Short);
}

/// A GPU gives each kept column only a few threads, so it needs many columns.
static bool starvesGpu(const Shape &shape, ArrayRef<int64_t> dims) {
  int64_t length = pick(shape, dims).elements();
  return length > 2 * ColumnBlock && shape.elements() > 0 &&
         Shape(shape.begin() + dims.back() + 1, shape.end()).elements() > 1 &&
         shape.elements() / length < EnoughColumns;
}

/// Leaves one element in `dim` for each `block` of them.
static Expr reduceBlocks(Expr value, Combiner combiner, int64_t dim,
                         int64_t block) {
  Shape shape = value.shape();
  int64_t blocks = llvm::divideCeilSigned(shape[dim], block);
  std::vector<int64_t> sizes(shape.begin(), shape.end());
  sizes[dim] = block;
  sizes.insert(sizes.begin() + dim, blocks);
  return value.padTo(dim, blocks * block, combiner)
      .reshape(sizes)
      .reduce(combiner, dim + 1);
}

static Expr reduceColumns(Expr value, Combiner combiner,
                          ArrayRef<int64_t> dims) {
  Shape shape = value.shape();
  if (!starvesGpu(shape, dims) || shape.rank() == Shape::MaxRank)
    return value.reduce(combiner, dims);
  if (shape[dims.back()] <= 2 * ColumnBlock)
    return reduceColumns(value.reduce(combiner, dims.back()), combiner,
                         dims.drop_back());
  return reduceColumns(reduceBlocks(value, combiner, dims.back(), ColumnBlock),
                       combiner, dims);
}

static Expr reduceInLevels(Expr value, Combiner combiner,
                           ArrayRef<int64_t> dims) {
  Shape shape = value.shape();
  if (!isTooLong(shape, dims))
    return value.reduce(combiner, dims);
  if (dims.size() > 1)
    return reduceInLevels(reduceInLevels(value, combiner, dims.drop_front()),
                          combiner, dims[0]);
  if (shape.rank() == Shape::MaxRank)
    return value.reduce(combiner, dims);

  // A block size that divides the length needs no padding.
  int64_t dim = dims[0], block = Short / 2;
  while (block > Short / 32 && shape[dim] % block != 0)
    block /= 2;
  return reduceInLevels(reduceBlocks(value, combiner, dim, block), combiner,
                        dim);
}

/// For each value that is elementwise in something whose rows are reduced, how
/// many dimensions count those rows. The kernel that reduces them can hold it.
static DenseMap<Value, int> findHeldValues(FuncOp function) {
  DenseMap<Value, int> rowRanks;
  SmallVector<Operation *> ops = allOps<Operation *>(function);
  for (Operation *op : llvm::reverse(ops)) {
    auto reduce = dyn_cast<ReduceOp>(op);
    if (std::optional rank = reduce ? rowRankOf(reduce) : std::nullopt;
        rank > 0)
      rowRanks.try_emplace(reduce.getOperand(), *rank);
    else if (isa<Pointwise>(op) && rowRanks.contains(op->getResult(0)))
      for (Value operand : op->getOperands())
        if (!operand.getDefiningOp<ConstantOp>())
          rowRanks.try_emplace(operand, rowRanks.lookup(op->getResult(0)));
  }
  for (Operation *op : ops)
    for (Value operand : isa<Pointwise>(op) ? op->getOperands() : ValueRange())
      if (int rank = rowRanks.lookup(operand))
        rowRanks.try_emplace(op->getResult(0), rank);
  return rowRanks;
}

/// How many rows a block takes if the kernel that holds the op's terms, as rows
/// of `rowRank` dimensions, is to do its first level; 0 if that cannot.
static int64_t blockRowsFor(ReduceOp op, int rowRank) {
  int64_t columns = shapeOf(op).elements(),
          rows = pick(shapeOf(op.getOperand()), op.getDims()).elements();
  if (!llvm::equal(op.getDims(), llvm::seq<int64_t>(rowRank)) ||
      rows <= MinBlockRows || columns < 2 || columns > RowPlan::MaxColumns)
    return 0;
  // Two blocks on each multiprocessor hide each other's waits, and the warps of
  // a block share a multiple of 8 rows evenly.
  int64_t blocks = 2 * std::max<int64_t>(targetOf(op).getMultiprocessors(), 1);
  return std::max(MinBlockRows, 8 * llvm::divideCeilSigned(rows, 8 * blocks));
}

namespace {

class SplitReductions
    : public ProgramPass<impl::SplitReductionsBase<SplitReductions>> {
  LogicalResult runOn(FuncOp function) override {
    bool gpu = targetOf(function).isGpu();
    DenseMap<Value, int> rowRanks;
    if (gpu)
      rowRanks = findHeldValues(function);
    for (ReduceOp op : allOps<ReduceOp>(function)) {
      Shape shape = shapeOf(op.getOperand());
      int rowRank = rowRanks.lookup(op.getOperand());
      int64_t blockRows = blockRowsFor(op, rowRank);
      auto *split = gpu && starvesGpu(shape, op.getDims()) ? reduceColumns
                    : isTooLong(shape, op.getDims())       ? reduceInLevels
                                                           : nullptr;
      if (!split && blockRows == 0)
        continue;
      Builder b(op);
      Combiner combiner = op.getCombiner();
      Expr terms = b(op.getOperand()).wide();
      Expr total = blockRows == 0 ? split(terms, combiner, op.getDims())
                                  : RowPlan::reduceBlocks(terms, combiner,
                                                          rowRank, blockRows)
                                        .reduce(combiner, 0)
                                        .reshape(shapeOf(op));
      op.replaceAllUsesWith(total.to(dtypeOf(op)));
      rowRanks.erase(op);
      op.erase();
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
