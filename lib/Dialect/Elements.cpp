// Which element of its operands each indexing op picks.

#include "weft/Dialect/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace weft::ir {

using mlir::AffineExpr;
using Index = ElementBuilder::Index;

AffineExpr linearize(MLIRContext *context, ArrayRef<AffineExpr> index,
                     const Shape &shape) {
  AffineExpr position = mlir::getAffineConstantExpr(0, context);
  for (auto [i, stride] : llvm::zip(index, shape.strides()))
    position = position + i * stride;
  return position;
}

Index delinearize(AffineExpr position, const Shape &shape) {
  Index index;
  int64_t outer = 1;
  for (auto [size, stride] : llvm::zip(shape, shape.strides())) {
    AffineExpr quotient = position.floorDiv(stride);
    index.push_back(outer == 1 && size > 1 ? quotient : quotient % size);
    outer *= size;
  }
  return index;
}

static Value zeroFor(ElementBuilder &b, Value tensor) {
  return number(b, computeType(b.getContext(), dtypeOf(tensor)), 0);
}

Value ConstantOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr>) {
  return splatValue(b, cast<mlir::DenseElementsAttr>(getValue()),
                    dtypeOf(*this));
}

Value IotaOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Value position = b.evaluate(index[getDim()]);
  if (dtypeOf(*this) == DType::I64)
    return position;
  return mlir::arith::TruncIOp::create(
      b, shapedLike(position.getType(), b.getI32Type()), position);
}

Value BroadcastOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  return b.element(getOperand(), llvm::map_to_vector(getDims(), [&](int64_t d) {
                     return index[d];
                   }));
}

Value TransposeOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Index source(index.size());
  for (auto [i, dim] : llvm::zip(index, getDims()))
    source[dim] = i;
  return b.element(getOperand(), source);
}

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

Value SliceOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Index source;
  for (auto [i, start, stride] : llvm::zip(index, getStart(), getStride()))
    source.push_back(i * stride + start);
  return b.element(getOperand(), source);
}

Value ReverseOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  Index source(index);
  source[getDim()] = shapeOf(*this)[getDim()] - 1 - index[getDim()];
  return b.element(getOperand(), source);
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

Value DynamicSliceOp::emitElement(ElementBuilder &b,
                                  ArrayRef<AffineExpr> index) {
  Index source(index);
  AffineExpr &position = source[getDim()];
  position = position + b.bind(b.element(getStart(), {}));
  return b.elementIf(
      b.andInRange({}, position, shapeOf(getOperand())[getDim()]), getOperand(),
      source, zeroFor(b, *this));
}

std::pair<Index, Value> lookupIndex(ElementBuilder &b, const Shape &operand,
                                    ValueRange indices, ArrayRef<int64_t> dims,
                                    ArrayRef<int64_t> batch,
                                    ArrayRef<AffineExpr> index) {
  size_t rank = shapeOf(indices[0]).size();
  Index source(operand.rank());
  for (auto [dim, i] : llvm::zip(batch, index))
    source[dim] = i;
  for (auto [dim, i] : llvm::zip(windowDims(operand.rank(), dims, batch),
                                 index.drop_front(rank)))
    source[dim] = i;
  Value inRange;
  for (auto [dim, positions] : llvm::zip(dims, indices)) {
    source[dim] = b.bind(b.element(positions, index.take_front(rank)));
    inRange = b.andInRange(inRange, source[dim], operand[dim]);
  }
  return {source, inRange};
}

Value GatherOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  auto [source, inRange] = lookupIndex(b, shapeOf(getOperand()), getIndices(),
                                       getDims(), getBatch(), index);
  return b.elementIf(inRange, getOperand(), source, zeroFor(b, *this));
}

} // namespace weft::ir
