// Local simplifications. None changes a result, except in the order of a sum.

#include "weft/Dialect/Builder.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

using mlir::OpFoldResult;
using mlir::PatternRewriter;

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

/// For ops that only rearrange their operand.
static OpFoldResult foldSplat(Attribute operand, mlir::RankedTensorType type) {
  auto splat = llvm::dyn_cast_if_present<mlir::SplatElementsAttr>(operand);
  return splat ? splat.resizeSplat(type) : OpFoldResult();
}

/// For ops that change nothing if they keep their operand's type.
static OpFoldResult foldUnchanged(Operation *op) {
  Value operand = op->getOperand(0);
  return operand.getType() == op->getResult(0).getType() ? operand
                                                         : OpFoldResult();
}

static Dims compose(ArrayRef<int64_t> table, ArrayRef<int64_t> positions) {
  return llvm::map_to_vector(positions, [&](int64_t i) { return table[i]; });
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getOperand().getDefiningOp<BroadcastOp>()) {
    setDims(compose(getDims(), inner.getDims()));
    setOperand(inner.getOperand());
    return getResult();
  }
  OpFoldResult same = foldUnchanged(*this);
  return same ? same : foldSplat(adaptor.getOperand(), getType());
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getOperand().getDefiningOp<ReshapeOp>()) {
    setOperand(inner.getOperand());
    return getResult();
  }
  OpFoldResult same = foldUnchanged(*this);
  return same ? same : foldSplat(adaptor.getOperand(), getType());
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getOperand().getDefiningOp<TransposeOp>()) {
    setDims(compose(inner.getDims(), getDims()));
    setOperand(inner.getOperand());
    return getResult();
  }
  if (llvm::is_sorted(getDims()))
    return getOperand();
  return foldSplat(adaptor.getOperand(), getType());
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  OpFoldResult same = foldUnchanged(*this);
  return same ? same : foldSplat(adaptor.getOperand(), getType());
}

OpFoldResult ReverseOp::fold(FoldAdaptor adaptor) {
  return shapeOf(*this)[getDim()] < 2
             ? getOperand()
             : foldSplat(adaptor.getOperand(), getType());
}

OpFoldResult PadOp::fold(FoldAdaptor) { return foldUnchanged(*this); }
OpFoldResult ConcatenateOp::fold(FoldAdaptor) { return foldUnchanged(*this); }
OpFoldResult ReduceOp::fold(FoldAdaptor) { return foldUnchanged(*this); }

OpFoldResult MulOp::fold(FoldAdaptor) {
  if (isSplatOf(getRhs(), 1))
    return getLhs();
  return isSplatOf(getLhs(), 1) ? getRhs() : OpFoldResult();
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  return getOnTrue() == getOnFalse() ? getOnTrue() : OpFoldResult();
}

OpFoldResult ConvertOp::fold(FoldAdaptor adaptor) {
  // A float that was widened is still exactly what it was.
  if (auto inner = getOperand().getDefiningOp<ConvertOp>()) {
    DType from = dtypeOf(inner.getOperand()), via = dtypeOf(inner);
    if (isFloat(from) && isFloat(via) && byteWidth(from) < byteWidth(via)) {
      setOperand(inner.getOperand());
      return getResult();
    }
  }
  auto splat =
      llvm::dyn_cast_if_present<mlir::SplatElementsAttr>(adaptor.getOperand());
  if (splat && isFloat(dtypeOf(getOperand())))
    return splatOf(getType(),
                   splat.getSplatValue<mlir::FloatAttr>().getValueAsDouble());
  return foldUnchanged(*this);
}

/// x + scatter(zeros) is scatter(x), which touches only the updated rows. Tied
/// embeddings have such a gradient. Until the program is partitioned, the sum
/// is better: its two partial values share one collective.
LogicalResult AddOp::canonicalize(AddOp op, PatternRewriter &rewriter) {
  if (!op->getParentOfType<FuncOp>()->hasAttr(attr::Partitioned))
    return failure();
  for (unsigned side : {0, 1}) {
    auto scatter = op->getOperand(side).getDefiningOp<ScatterOp>();
    if (!scatter || !scatter->hasOneUse() ||
        scatter.getCombiner() != Combiner::Sum ||
        !isSplatOf(scatter.getOperand(), 0))
      continue;
    Operation *onto = rewriter.clone(*scatter);
    onto->setOperand(0, op->getOperand(1 - side));
    rewriter.replaceOp(op, onto);
    return success();
  }
  return failure();
}

/// A dot can write its result in any order.
LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  auto dot = op.getOperand().getDefiningOp<DotOp>();
  if (!dot || !dot->hasOneUse())
    return failure();
  DotLabels labels = dot.labels();
  std::string before = labels.result;
  for (auto [label, dim] : llvm::zip(labels.result, op.getDims()))
    label = before[dim];
  rewriter.replaceOp(op,
                     DotOp::create(rewriter, dot.getLoc(), op.getType(),
                                   labels.str(), dot.getLhs(), dot.getRhs()));
  return success();
}

/// A dot can read its operands in any order.
LogicalResult DotOp::canonicalize(DotOp op, PatternRewriter &rewriter) {
  for (mlir::OpOperand &operand : op->getOpOperands()) {
    auto transpose = operand.get().getDefiningOp<TransposeOp>();
    if (!transpose)
      continue;
    DotLabels labels = op.labels();
    std::string &part = operand.getOperandNumber() ? labels.rhs : labels.lhs;
    std::string after = part;
    for (auto [label, dim] : llvm::zip(after, transpose.getDims()))
      part[dim] = label;
    rewriter.modifyOpInPlace(op, [&] {
      operand.set(transpose.getOperand());
      op.setSignature(labels.str());
    });
    return success();
  }
  return failure();
}

} // namespace weft::ir
