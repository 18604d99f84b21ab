// Turns one long reduction into several short ones.

#include "ProgramPass.h"
#include "weft/Dialect/Builder.h"

namespace weft::ir {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "weft/Transforms/Passes.h.inc"

/// Reductions of at most this many elements are left alone.
constexpr int64_t Short = 8192;
/// So are those up to this length, if there are enough to share out.
constexpr int64_t Long = 1 << 17, Enough = 16;
constexpr int64_t ColumnBlock = 128, EnoughColumns = 1 << 17;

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

namespace {

class SplitReductions
    : public ProgramPass<impl::SplitReductionsBase<SplitReductions>> {
  LogicalResult runOn(FuncOp function) override {
    bool gpu = targetOf(function).isGpu();
    for (ReduceOp op : allOps<ReduceOp>(function)) {
      Shape shape = shapeOf(op.getOperand());
      auto *split = gpu && starvesGpu(shape, op.getDims()) ? reduceColumns
                    : isTooLong(shape, op.getDims())       ? reduceInLevels
                                                           : nullptr;
      if (!split)
        continue;
      Builder b(op);
      op.replaceAllUsesWith(
          split(b(op.getOperand()).wide(), op.getCombiner(), op.getDims())
              .to(dtypeOf(op)));
      op.erase();
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
