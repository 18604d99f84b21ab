// Ops that make a tensor, or rearrange all of one: constant, iota, broadcast,
// reshape and transpose.

#include "Rules.h"
#include "weft/Dialect/Backward.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "weft/Dialect/Composite.h"

namespace weft::ir {

using mlir::AffineExpr;
using mlir::OpFoldResult;
using mlir::PatternRewriter;
using Index = ElementBuilder::Index;
using Kind = FactorRule::Kind;

LogicalResult ConstantOp::verify() {
  if (!isa<mlir::DenseIntOrFPElementsAttr>(getValue()))
    return emitOpError("expected a dense value");
  return success();
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

FactorRule ConstantOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 0);
  for (FactorRule::Factor &factor : rule.factors)
    factor.kind = isSplat() ? Kind::Parallel : Kind::Whole;
  return rule;
}

Values ConstantOp::localize(const Locality &) {
  adoptTypes(*this);
  return {};
}

Value ConstantOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr>) {
  return splatValue(b, cast<mlir::DenseElementsAttr>(getValue()),
                    dtypeOf(*this));
}

LogicalResult IotaOp::verify() { return expectDims(*this, getDim(), *this); }

FactorRule IotaOp::factorRule() {
  return FactorRule::elementwise(shapeOf(*this), 0);
}

bool IotaOp::needsOffset(const FactorRule &rule, int factor) {
  return factor == rule.results[0][getDim()][0];
}

Values IotaOp::localize(const Locality &where) {
  Builder b(*this);
  b.setInsertionPointAfter(*this);
  Expr start = startOf(b, where, where.rule.results[0][getDim()], *this);
  return start ? Values{b(*this) + start} : Values();
}

Value IotaOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Value position = b.evaluate(index[getDim()]);
  if (dtypeOf(*this) == DType::I64)
    return position;
  return mlir::arith::TruncIOp::create(
      b, shapedLike(position.getType(), b.getI32Type()), position);
}

LogicalResult BroadcastOp::verify() {
  if (failed(expectDims(*this, getDims(), *this)))
    return failure();
  return expectShape(*this, getOperand(), pick(shapeOf(*this), getDims()),
                     "operand");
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

void BroadcastOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).wide().reduce(
        Combiner::Sum, otherDims(getType().getRank(), getDims()));
  });
}

FactorRule BroadcastOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 0);
  rule.operands = {pick(rule.results[0], getDims())};
  return rule;
}

Values BroadcastOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](BroadcastOp op) {
    op.setDims(prepend(0, shifted(getDims())));
  });
}

Value BroadcastOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  return b.element(getOperand(), llvm::map_to_vector(getDims(), [&](int64_t d) {
                     return index[d];
                   }));
}

LogicalResult ReshapeOp::verify() {
  int64_t from = shapeOf(getOperand()).elements();
  if (int64_t to = shapeOf(*this).elements(); from != to)
    return emitOpError("cannot turn ") << from << " elements into " << to;
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getOperand().getDefiningOp<ReshapeOp>()) {
    setOperand(inner.getOperand());
    return getResult();
  }
  OpFoldResult same = foldUnchanged(*this);
  return same ? same : foldSplat(adaptor.getOperand(), getType());
}

void ReshapeOp::backward(Backward &b) {
  b.add(getOperand(),
        [&] { return b.incoming(*this).reshape(shapeOf(getOperand())); });
}

FactorRule ReshapeOp::factorRule() {
  return FactorRule::reshape(shapeOf(getOperand()), shapeOf(*this));
}

std::optional<FactorRule> ReshapeOp::secondRule() {
  return FactorRule::regroup(shapeOf(getOperand()), shapeOf(*this));
}

/// Merges each dimension that has no factor into the one before it.
static Shape flatten(const Shape &shape, const FactorRule::Dims &dims) {
  std::vector<int64_t> sizes;
  for (auto [size, dim] : llvm::zip(shape, dims))
    if (!dim.empty())
      sizes.push_back(size);
    else if (!sizes.empty())
      sizes.back() *= size;
  return sizes;
}

Values ReshapeOp::localize(const Locality &where) {
  auto factors = llvm::seq<int>(int(where.axes.size()));
  if (llvm::none_of(factors,
                    [&](int factor) { return where.isShifted(factor); }))
    return {};
  Builder b(*this);
  const FactorRule::Dims &from = where.rule.operands[0];
  Shape sizes = flatten(where.operandShapes[0], from),
        lengths = flatten(shapeOf(*this), where.rule.results[0]);
  Expr x = b(getOperand()).reshape(flatten(shapeOf(getOperand()), from));
  for (int run : factors)
    x = HaloExchange(b, where.mesh, where.axes[run])
            .realign(x, run, sizes[run], lengths[run]);
  return {x.reshape(shapeOf(*this))};
}

Values ReshapeOp::batch(Batcher &b) { return b.batchAll(*this); }

/// Works on the shortest runs of dimensions that hold the same elements, so
/// that only a dimension which is really split needs a division.
Value ReshapeOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Shape from = shapeOf(getOperand()), to = shapeOf(*this);
  Index source;
  for (int i = 0, j = 0; i < from.rank();) {
    Shape fromRun{from[i++]}, toRun;
    int first = j;
    while (fromRun.elements() != toRun.elements()) {
      if (fromRun.elements() < toRun.elements())
        fromRun.push_back(from[i++]);
      else
        toRun.push_back(to[j++]);
    }
    source.append(delinearize(
        linearize(getContext(), index.slice(first, j - first), toRun),
        fromRun));
  }
  return b.element(getOperand(), source);
}

LogicalResult TransposeOp::verify() {
  Shape shape = shapeOf(getOperand());
  if (getDims().size() != shape.size())
    return emitOpError("expected ") << shape.size() << " dimensions";
  if (failed(emitIfError(*this, checkDims(getDims(), shape.rank()))))
    return failure();
  return expectShape(*this, *this, pick(shape, getDims()));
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

/// A dot can write its result in any order, also if that is then rounded, as
/// JAX's gradients of 16-bit weights are.
LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  auto cast = op.getOperand().getDefiningOp<ConvertOp>();
  auto dot =
      (cast ? cast.getOperand() : op.getOperand()).getDefiningOp<DotOp>();
  if (!dot || !dot->hasOneUse() || !op.getOperand().hasOneUse())
    return failure();
  DotLabels labels = dot.labels();
  std::string before = labels.result;
  for (auto [label, dim] : llvm::zip(labels.result, op.getDims()))
    label = before[dim];
  Value result =
      DotOp::create(rewriter, dot.getLoc(),
                    op.getType().clone(dot.getType().getElementType()),
                    labels.str(), dot.getLhs(), dot.getRhs());
  if (cast)
    result = ConvertOp::create(rewriter, cast.getLoc(), op.getType(), result,
                               cast.getPromoted());
  rewriter.replaceOp(op, result);
  return success();
}

void TransposeOp::backward(Backward &b) {
  b.add(getOperand(),
        [&] { return b.incoming(*this).transpose(inverseOf(getDims())); });
}

FactorRule TransposeOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(getOperand()), 1);
  rule.results = {pick(rule.operands[0], getDims())};
  return rule;
}

Values TransposeOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](TransposeOp op) {
    op.setDims(prepend(0, shifted(getDims())));
  });
}

Value TransposeOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Index source(index.size());
  for (auto [i, dim] : llvm::zip(index, getDims()))
    source[dim] = i;
  return b.element(getOperand(), source);
}

} // namespace weft::ir
