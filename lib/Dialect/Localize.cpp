// What each op does differently when it runs on a device's shards.

#include "weft/Dialect/Exchange.h"

namespace weft::ir {

/// The global index at which this device's shard of `dim` starts, in every
/// element of a tensor like `like`. Null if the dimension is whole.
static Expr startOf(Builder &b, const Locality &where,
                    const FactorRule::Dim &dim, Value like) {
  const Axes &axes = where.axes[dim.front()];
  if (axes.empty())
    return {};
  int64_t size = shardSize(where.rule.factors[dim.front()].size, axes);
  return b.shardStart(where.mesh, axes, size)
      .to(dtypeOf(like))
      .broadcast(shapeOf(like));
}

Values ConstantOp::localize(const Locality &) {
  if (isSplat())
    setValueAttr(
        cast<mlir::DenseElementsAttr>(getValue()).resizeSplat(getType()));
  return {};
}

Values IotaOp::localize(const Locality &where) {
  Builder b(*this);
  b.setInsertionPointAfter(*this);
  Expr start = startOf(b, where, where.rule.results[0][getDim()], *this);
  return start ? Values{b(*this) + start} : Values();
}

/// Makes indices relative to the shard. Others' then fall out of range.
template <class Op>
static void shiftIndices(Op op, const Locality &where) {
  Builder b(op);
  for (auto [index, d] : llvm::zip(op.getIndicesMutable(), op.getDims()))
    if (Expr start = startOf(b, where, where.rule.operands[0][d], index.get()))
      index.set(b(index.get()) - start);
}

Values GatherOp::localize(const Locality &where) {
  shiftIndices(*this, where);
  return {};
}

Values ScatterOp::localize(const Locality &where) {
  shiftIndices(*this, where);
  // Of the devices that add or multiply updates, only the first takes in the
  // operand.
  Axes partial = resultSharding(where.rule, 0, where.axes).partial;
  double identity = getCombiner() == Combiner::Product;
  if ((getCombiner() == Combiner::Sum || getCombiner() == Combiner::Product) &&
      !partial.empty() && !isSplatOf(getOperand(), identity)) {
    Builder b(*this);
    Expr position = b.shardStart(where.mesh, partial, 1),
         operand = b(getOperand());
    getOperandMutable().set(position.equals(position.filled(0))
                                .broadcast(operand.shape())
                                .select(operand, operand.filled(identity)));
  }
  return {};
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

/// Calls `body` for each split dimension of the first operand along which
/// elements move.
static void
forEachShifted(Builder &b, const Locality &where,
               llvm::function_ref<void(int64_t, const Neighbors &)> body) {
  for (auto [d, dim] : llvm::enumerate(where.rule.operands[0]))
    if (!dim.empty() && where.isShifted(dim[0]))
      body(int64_t(d), Neighbors(b, where.mesh, where.axes[dim[0]]));
}

Values SliceOp::localize(const Locality &where) {
  Builder b(*this);
  Expr x = b(getOperand());
  Shape local = shapeOf(*this);
  Dims start(getStart());
  forEachShifted(b, where, [&](int64_t d, const Neighbors &neighbors) {
    int64_t size = where.operandShapes[0][d],
            stride = std::min(getStride()[d], size);
    x = neighbors.fetch(x, d, size,
                        {std::exchange(start[d], 0), local[d] * stride,
                         (local[d] - 1) * stride + 1});
  });
  return {x.slice(local, start, getStride())};
}

Values PadOp::localize(const Locality &where) {
  Builder b(*this);
  Expr x = b(getOperand());
  Shape local = shapeOf(*this);
  Dims start(getStart()), stride(getStride());
  forEachShifted(b, where, [&](int64_t d, const Neighbors &neighbors) {
    int64_t size = where.operandShapes[0][d];
    Dims spacing(start.size(), 1);
    if (size > 1 && stride[d] > 1) {
      spacing[d] = stride[d];
      Shape spread = x.shape().with(d, x.shape()[d] * stride[d]);
      x = b.make<PadOp>(b.typeFor(x.dtype(), spread), x, getFill(),
                        Dims(start.size(), 0), spacing);
    }
    stride[d] = 1;
    x = neighbors.fetch(x, d, (size - 1) * spacing[d] + 1,
                        {-std::exchange(start[d], 0), local[d], local[d]},
                        b(getFill()).broadcast(x.shape().with(d, local[d])));
  });
  return {b.make<PadOp>(getType(), x, getFill(), start, stride)};
}

Values ConcatenateOp::localize(const Locality &where) {
  Builder b(*this);
  Values result;
  forEachShifted(b, where, [&](int64_t d, const Neighbors &neighbors) {
    int64_t start = 0, length = shapeOf(*this)[d];
    Expr joined;
    for (auto [part, shape] : llvm::zip(getParts(), where.operandShapes)) {
      joined = neighbors.fetch(b(part), d, shape[d], {-start, length, length},
                               joined);
      start += shape[d];
    }
    result = {joined};
  });
  return result;
}

Values ReverseOp::localize(const Locality &where) {
  Builder b(*this);
  forEachShifted(b, where, [&](int64_t d, const Neighbors &neighbors) {
    int64_t size = where.operandShapes[0][d], length = shapeOf(*this)[d];
    setOperand(neighbors.fetch(b(getOperand()), d, size,
                               {size - length, -length, length}));
  });
  return {};
}

Values ReorderOp::localize(const Locality &where) {
  Builder b(*this);
  int64_t dim = getDim(), length = shapeOf(*this)[dim];
  Neighbors neighbors(b, where.mesh, where.axes[dim]);
  if (neighbors.count() == std::ssize(getOrder()))
    return {neighbors.receive(b(getOperand()), getOrder())};
  Expr whole = neighbors.gather(b(getOperand()), dim);
  Value own = b.indices(getOrder())
                  .sliceAt(0, neighbors.position() * double(length), length);
  Shape picked = *inferGather(whole.shape(), own, dim, {});
  return {b.make<GatherOp>(b.typeFor(whole.dtype(), picked), whole,
                           ValueRange(own), Dims{dim}, Dims())
              .move(0, dim)};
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
    x = Neighbors(b, where.mesh, where.axes[run])
            .realign(x, run, sizes[run], lengths[run]);
  return {x.reshape(shapeOf(*this))};
}

} // namespace weft::ir
