// The index arithmetic that ops and kernels share.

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

} // namespace weft::ir
