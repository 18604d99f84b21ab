// Tensor cores are fed 16 bytes at a time, so each row of a 16-bit matrix must
// start at a multiple of 8 elements. The number of rows does not matter.

#include "Padder.h"
#include "ProgramPass.h"
#include "weft/Analysis/Materialization.h"

namespace weft::ir {

#define GEN_PASS_DEF_PADDOTS
#include "weft/Transforms/Passes.h.inc"

/// Rows that start at a cache line are faster still.
constexpr int64_t Aligned = 8, WellAligned = 64;
/// A matmul of fewer multiplications takes no longer than its launch.
constexpr int64_t TinyWork = 1 << 15;
/// A copy of a matrix pays if each element takes part in this many products.
constexpr int64_t CopyReuse = 512;

using Sizes = std::map<char, int64_t>;

static Shape shapeFor(StringRef part, const Sizes &sizes) {
  Shape shape;
  for (char label : part)
    shape.push_back(sizes.at(label));
  return shape;
}

static double workOf(const Sizes &sizes) {
  double work = 1;
  for (auto [label, size] : sizes)
    work *= double(size);
  return work;
}

/// Aligns the rows of the tensor `part`. A row is made of its last labels, as
/// long as the same tensors have them.
static void alignRows(const DotLabels &labels, StringRef part, Sizes &sizes) {
  auto tensorsWith = [&](char label) {
    return std::array{llvm::is_contained(labels.lhs, label),
                      llvm::is_contained(labels.rhs, label),
                      llvm::is_contained(labels.result, label)};
  };
  std::string order = part.str();
  std::erase_if(order, [&](char label) { return sizes[label] == 1; });
  int64_t length = 1;
  for (char label : order)
    if (tensorsWith(label) == tensorsWith(order.back()))
      length *= sizes[label];
  if (order.empty() || length % Aligned == 0)
    return;
  int64_t &size = sizes[order.back()];
  auto roomy = int64_t(llvm::alignTo(size, WellAligned));
  size = 100 * (roomy - size) <= size ? roomy
                                      : int64_t(llvm::alignTo(size, Aligned));
}

namespace {

class PadDots : public ProgramPass<impl::PadDotsBase<PadDots>> {
  LogicalResult runOn(FuncOp function) override {
    if (!targetOf(function).isGpu())
      return success();
    SmallVector<Operation *> ops;
    function.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
      ops.push_back(op);
      return isKernel(op) ? mlir::WalkResult::skip()
                          : mlir::WalkResult::advance();
    });
    Padder padder;
    unpadded.clear();
    bool changed = false;
    for (Operation *op : ops)
      if (auto dot = dyn_cast<DotOp>(op); !dot)
        padder.sink(op);
      else if (pad(dot, padder))
        changed = true;
      else
        unpadded.insert(dot);
    if (changed)
      eraseUnusedOps(function.front());
    return success();
  }

  /// Whether the kernels beside the value cannot add or drop its padding.
  /// Matmuls that come later are taken to be padded alike.
  bool needsCopy(Value value, DotOp dot) const {
    Value base = value;
    while (auto view = base.getDefiningOp<ReshapeOp>())
      base = view.getOperand();
    Operation *source = base.getDefiningOp();
    bool isProduct = source == dot;
    if (!isProduct &&
        (!source || !isFusible(source) || isa<ReduceOp, ScatterOp>(source)))
      return true;
    return llvm::any_of(value.getUsers(), [&](Operation *user) {
      return !isFusible(user) && (!isa<DotOp>(user) || unpadded.contains(user));
    });
  }

  bool pad(DotOp dot, Padder &padder) {
    if (byteWidth(dtypeOf(dot.getLhs())) != 2)
      return false;
    DotLabels labels = dot.labels();
    std::array<std::pair<StringRef, Value>, 3> tensors = {
        {{labels.lhs, dot.getLhs()},
         {labels.rhs, dot.getRhs()},
         {labels.result, dot}}};
    Sizes sizes;
    for (auto [part, value] : tensors)
      for (auto [label, size] : llvm::zip(part, shapeOf(value)))
        sizes[label] = size;
    double work = workOf(sizes);
    if (work < TinyWork)
      return false;
    for (auto [part, value] : tensors)
      alignRows(labels, part, sizes);
    if (workOf(sizes) == work || workOf(sizes) > 2 * work)
      return false;
    for (auto [part, value] : tensors)
      if (shapeFor(part, sizes) != shapeOf(value) && needsCopy(value, dot) &&
          work < CopyReuse * double(shapeOf(value).elements()))
        return false;

    Value lhs =
              padder.withZeros(dot.getLhs(), shapeFor(labels.lhs, sizes), dot),
          rhs =
              padder.withZeros(dot.getRhs(), shapeFor(labels.rhs, sizes), dot);
    Builder b(dot);
    padder.replace(b, dot, b.dot(labels, lhs, rhs));
    return true;
  }

  llvm::DenseSet<Operation *> unpadded;
};

} // namespace
} // namespace weft::ir
