// Ops that shift elements along a dimension: slice, pad, concatenate, reverse,
// reorder and dynamic_slice. On a split dimension they need a halo exchange.

#include "Rules.h"
#include "weft/Dialect/Backward.h"

namespace weft::ir {

using mlir::AffineExpr;
using mlir::OpFoldResult;
using Index = ElementBuilder::Index;
using Kind = FactorRule::Kind;

/// Checks that `part`, spread out by `start` and `stride`, lies in `whole`.
static LogicalResult verifyWindow(Operation *op, const Shape &part,
                                  const Shape &whole, ArrayRef<int64_t> start,
                                  ArrayRef<int64_t> stride) {
  if (!llvm::all_equal(
          {part.size(), whole.size(), start.size(), stride.size()}))
    return op->emitOpError("expected a start, a stride and a result size for "
                           "each dimension");
  for (int d = 0; d < part.rank(); ++d) {
    int64_t room = whole[d] - std::max<int64_t>(start[d], 0);
    if (start[d] < 0 || stride[d] < 1 || stride[d] > Shape::MaxElements ||
        room < 0 || part[d] > (room + stride[d] - 1) / stride[d])
      return op->emitOpError("cannot fit ")
             << part[d] << " elements from " << start[d] << " with stride "
             << stride[d] << " in dimension " << d << " of " << toString(whole);
  }
  return success();
}

LogicalResult SliceOp::verify() {
  return verifyWindow(*this, shapeOf(*this), shapeOf(getOperand()), getStart(),
                      getStride());
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  OpFoldResult same = foldUnchanged(*this);
  return same ? same : foldSplat(adaptor.getOperand(), getType());
}

void SliceOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  b.add(getOperand(), [&] {
    return b.make<PadOp>(b.typeFor(d.dtype(), shapeOf(getOperand())), d,
                         b.constant({d.dtype()}, 0), getStart(), getStride());
  });
}

/// The rule of an op that moves elements along the dimensions that it resizes,
/// and along `moved`. Scalar operands take no part.
static FactorRule resizing(Operation *op, int64_t moved = -1) {
  Shape shape = shapeOf(op->getResult(0)), from = shapeOf(op->getOperand(0));
  FactorRule rule = FactorRule::elementwise(shape, int(op->getNumOperands()));
  for (int d = 0; d < shape.rank(); ++d)
    if (d == moved || shape[d] != from[d])
      rule.factors[d] = {std::max(shape[d], from[d]),
                         shape[d] > 0 ? Kind::Shifted : Kind::Whole};
  for (auto [dims, operand] : llvm::zip(rule.operands, op->getOperands()))
    dims.resize(shapeOf(operand).rank());
  return rule;
}

FactorRule SliceOp::factorRule() { return resizing(*this); }
FactorRule PadOp::factorRule() { return resizing(*this); }
FactorRule ConcatenateOp::factorRule() { return resizing(*this, getDim()); }
FactorRule ReverseOp::factorRule() { return resizing(*this, getDim()); }
FactorRule ReorderOp::factorRule() { return resizing(*this, getDim()); }

/// Calls `body` for each split dimension of the first operand along which
/// elements move.
static void
forEachShifted(Builder &b, const Locality &where,
               llvm::function_ref<void(int64_t, const HaloExchange &)> body) {
  for (auto [d, dim] : llvm::enumerate(where.rule.operands[0]))
    if (!dim.empty() && where.isShifted(dim[0]))
      body(int64_t(d), HaloExchange(b, where.mesh, where.axes[dim[0]]));
}

Values SliceOp::localize(const Locality &where) {
  Builder b(*this);
  Expr x = b(getOperand());
  Shape local = shapeOf(*this);
  Dims start(getStart());
  forEachShifted(b, where, [&](int64_t d, const HaloExchange &halo) {
    int64_t size = where.operandShapes[0][d],
            stride = std::min(getStride()[d], size);
    x = halo.fetch(x, d, size,
                   {std::exchange(start[d], 0), local[d] * stride,
                    (local[d] - 1) * stride + 1});
  });
  return {x.slice(local, start, getStride())};
}

Values SliceOp::batch(Batcher &b) {
  return {b.batched(getOperand())
              .slice(b.batchedShape(*this), prepend(0, getStart()),
                     prepend(1, getStride()))};
}

Value SliceOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Index source;
  for (auto [i, start, stride] : llvm::zip(index, getStart(), getStride()))
    source.push_back(i * stride + start);
  return b.element(getOperand(), source);
}

LogicalResult PadOp::verify() {
  if (failed(expectShape(*this, getFill(), Shape(), "fill")))
    return failure();
  return verifyWindow(*this, shapeOf(getOperand()), shapeOf(*this), getStart(),
                      getStride());
}

OpFoldResult PadOp::fold(FoldAdaptor) { return foldUnchanged(*this); }
OpFoldResult ConcatenateOp::fold(FoldAdaptor) { return foldUnchanged(*this); }
OpFoldResult ReduceOp::fold(FoldAdaptor) { return foldUnchanged(*this); }

void PadOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  Shape inner = shapeOf(getOperand());
  b.add(getOperand(), [&] { return d.slice(inner, getStart(), getStride()); });
  b.add(getFill(), [&] {
    Expr isFill = b.make<PadOp>(
        b.typeFor(DType::Bool, d.shape()), b.constant({DType::Bool, inner}, 0),
        b.constant({DType::Bool}, 1), getStart(), getStride());
    return isFill.select(d, d.filled(0))
        .wide()
        .reduce(Combiner::Sum, otherDims(inner.rank(), {}));
  });
}

Values PadOp::localize(const Locality &where) {
  Builder b(*this);
  Expr x = b(getOperand());
  Shape local = shapeOf(*this);
  Dims start(getStart()), stride(getStride());
  forEachShifted(b, where, [&](int64_t d, const HaloExchange &halo) {
    int64_t size = where.operandShapes[0][d];
    Dims spacing(start.size(), 1);
    if (size > 1 && stride[d] > 1) {
      spacing[d] = stride[d];
      Shape spread = x.shape().with(d, x.shape()[d] * stride[d]);
      x = b.make<PadOp>(b.typeFor(x.dtype(), spread), x, getFill(),
                        Dims(start.size(), 0), spacing);
    }
    stride[d] = 1;
    x = halo.fetch(x, d, (size - 1) * spacing[d] + 1,
                   {-std::exchange(start[d], 0), local[d], local[d]},
                   b(getFill()).broadcast(x.shape().with(d, local[d])));
  });
  return {b.make<PadOp>(getType(), x, getFill(), start, stride)};
}

Values PadOp::batch(Batcher &b) {
  Expr operand = b.batched(getOperand());
  Shape shape = b.batchedShape(*this);
  auto pad = [&](Expr inner, Expr fill) {
    return b.make<PadOp>(b.typeFor(inner.dtype(), shape), inner, fill,
                         prepend(0, getStart()), prepend(1, getStride()));
  };
  if (!b.isBatched(getFill()))
    return {pad(operand, b.asIs(getFill()))};
  Expr inside = pad(b.constant({DType::Bool, operand.shape()}, 1),
                    b.constant({DType::Bool}, 0));
  Expr padded = pad(operand, b.constant({operand.dtype()}, 0));
  return {inside.select(padded, b.batched(getFill()).broadcast(shape, 0))};
}

Value PadOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Shape inner = shapeOf(getOperand());
  Index source(index);
  Value inside = number(b, b.getI1Type(), 1);
  for (int d = 0; d < inner.rank(); ++d) {
    if (inner[d] == getType().getDimSize(d))
      continue;
    AffineExpr offset = index[d] - getStart()[d];
    source[d] = offset.floorDiv(getStride()[d]);
    inside = b.andInRange(inside, source[d], inner[d]);
    inside = b.andInRange(inside, offset % getStride()[d], 1);
  }
  return b.elementIf(inside, getOperand(), source, b.element(getFill(), {}));
}

LogicalResult ConcatenateOp::verify() {
  return expectShape(*this, *this, inferConcatenate(getParts(), getDim()));
}

void ConcatenateOp::backward(Backward &b) {
  int64_t start = 0;
  for (Value part : getParts()) {
    int64_t size = shapeOf(part)[getDim()];
    b.add(part, [&] { return b.incoming(*this).slice(getDim(), start, size); });
    start += size;
  }
}

Values ConcatenateOp::localize(const Locality &where) {
  Builder b(*this);
  Values result;
  forEachShifted(b, where, [&](int64_t d, const HaloExchange &halo) {
    int64_t start = 0, length = shapeOf(*this)[d];
    Expr joined;
    for (auto [part, shape] : llvm::zip(getParts(), where.operandShapes)) {
      joined =
          halo.fetch(b(part), d, shape[d], {-start, length, length}, joined);
      start += shape[d];
    }
    result = {joined};
  });
  return result;
}

Values ConcatenateOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](ConcatenateOp op) { op.setDim(getDim() + 1); });
}

Value ConcatenateOp::emitElement(ElementBuilder &b,
                                 ArrayRef<AffineExpr> index) {
  Index source(index);
  AffineExpr &position = source[getDim()];
  Value result = zeroFor(b, *this);
  for (Value part : getParts()) {
    int64_t size = shapeOf(part)[getDim()];
    result =
        b.elementIf(b.andInRange({}, position, size), part, source, result);
    position = position - size;
  }
  return result;
}

LogicalResult ReverseOp::verify() {
  if (failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return expectShape(*this, *this, shapeOf(getOperand()));
}

OpFoldResult ReverseOp::fold(FoldAdaptor adaptor) {
  return shapeOf(*this)[getDim()] < 2
             ? getOperand()
             : foldSplat(adaptor.getOperand(), getType());
}

void ReverseOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  b.add(getOperand(),
        [&] { return b.make<ReverseOp>(d.getType(), d, getDim()); });
}

Values ReverseOp::localize(const Locality &where) {
  Builder b(*this);
  forEachShifted(b, where, [&](int64_t d, const HaloExchange &halo) {
    int64_t size = where.operandShapes[0][d], length = shapeOf(*this)[d];
    setOperand(
        halo.fetch(b(getOperand()), d, size, {size - length, -length, length}));
  });
  return {};
}

Values ReverseOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](ReverseOp op) { op.setDim(getDim() + 1); });
}

Value ReverseOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Index source(index);
  source[getDim()] = shapeOf(*this)[getDim()] - 1 - index[getDim()];
  return b.element(getOperand(), source);
}

LogicalResult ReorderOp::verify() {
  if (failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return emitIfError(*this,
                     checkPermutation(getOrder(), shapeOf(*this)[getDim()]));
}

void ReorderOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).apply<ReorderOp>(getDim(), inverseOf(getOrder()));
  });
}

Values ReorderOp::localize(const Locality &where) {
  Builder b(*this);
  int64_t dim = getDim(), length = shapeOf(*this)[dim];
  HaloExchange halo(b, where.mesh, where.axes[dim]);
  if (halo.count() == std::ssize(getOrder()))
    return {halo.receive(b(getOperand()), getOrder())};
  Expr whole = halo.gather(b(getOperand()), dim);
  Value own = b.indices(getOrder())
                  .sliceAt(0, halo.position() * double(length), length);
  Shape picked = *inferGather(whole.shape(), own, dim, {});
  return {b.make<GatherOp>(b.typeFor(whole.dtype(), picked), whole,
                           ValueRange(own), Dims{dim}, Dims())
              .move(0, dim)};
}

Values ReorderOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](ReorderOp op) { op.setDim(getDim() + 1); });
}

LogicalResult DynamicSliceOp::verify() {
  if (failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return expectShape(
      *this, *this,
      shapeOf(getOperand()).with(getDim(), shapeOf(*this)[getDim()]));
}

/// Out of range a slice reads zeros, so its inverse is a slice too.
void DynamicSliceOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).sliceAt(getDim(), -b(getStart()),
                                     shapeOf(getOperand())[getDim()]);
  });
}

/// As in a gather, each device reads what it holds, and zeros for the rest.
FactorRule DynamicSliceOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 2);
  rule.operands[0][getDim()] =
      rule.add(shapeOf(getOperand())[getDim()], Kind::Reduction);
  rule.operands[1].clear();
  rule.combiner = dtypeOf(*this) == DType::Bool ? Combiner::Max : Combiner::Sum;
  return rule;
}

bool DynamicSliceOp::needsOffset(const FactorRule &rule, int factor) {
  return factor == rule.operands[0][getDim()][0] ||
         factor == rule.results[0][getDim()][0];
}

Values DynamicSliceOp::localize(const Locality &where) {
  Builder b(*this);
  // Wide, since a start far out of range must not wrap back into it.
  Expr given = b(getStart()).to(DType::F64), start = given;
  if (Expr own = startOf(b, where, where.rule.results[0][getDim()], start))
    start = start + own;
  if (Expr held = startOf(b, where, where.rule.operands[0][getDim()], start))
    start = start - held;
  if (start != given)
    getStartMutable().set(start.to(DType::I32));
  return {};
}

Values DynamicSliceOp::batch(Batcher &b) {
  Expr operand = b.batched(getOperand());
  int64_t dim = getDim() + 1;
  if (!b.isBatched(getStart()))
    return {b.make<DynamicSliceOp>(b.batchedType(*this), operand,
                                   b.asIs(getStart()), dim)};
  Shape positions = {b.count, shapeOf(*this)[getDim()]};
  Value indices = b.batched(getStart()).broadcast(positions, 0) +
                  b.iota(DType::I32, positions, 1);
  Shape shape = *inferGather(operand.shape(), indices, dim, 0);

  return {b.make<GatherOp>(b.typeFor(operand.dtype(), shape), operand,
                           ValueRange(indices), Dims{dim}, Dims{0})
              .move(1, dim)};
}

Value DynamicSliceOp::emitElement(ElementBuilder &b,
                                  ArrayRef<AffineExpr> index) {
  Index source(index);
  AffineExpr &position = source[getDim()];
  position = position + b.bind(b.element(getStart(), {}));
  return b.elementIf(
      b.andInRange({}, position, shapeOf(getOperand())[getDim()]), getOperand(),
      source, zeroFor(b, *this));
}

} // namespace weft::ir
