// Each op, for many examples at once.

#include "weft/Dialect/Batcher.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

/// `dims`, moved past the new dimension.
static Dims shifted(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [](int64_t d) { return d + 1; });
}

static Dims prepend(int64_t first, ArrayRef<int64_t> rest) {
  Dims all = {first};
  all.append(rest.begin(), rest.end());
  return all;
}

Expr Batcher::repeated(Expr value) const {
  return value.broadcast(batchedShape(value),
                         shifted(otherDims(value.shape().rank(), {})));
}

Expr Batcher::batched(Value value) {
  return isBatched(value) ? asIs(value) : repeated(asIs(value));
}

Values Batcher::batchAll(Operation *op) {
  Values operands = llvm::map_to_vector(
      op->getOperands(), [&](Value v) -> Value { return batched(v); });
  Operation *copy = clone(*op);
  copy->setOperands(operands);
  for (Value result : copy->getResults())
    result.setType(batchedType(result));
  return copy->getResults();
}

Values batchElementwise(Batcher &b, Operation *op) { return b.batchAll(op); }

/// Batches the op as it is, and lets `adjust` mend its attributes.
template <class Op, class Adjust>
static Values adjusted(Batcher &b, Op op, Adjust adjust) {
  Values results = b.batchAll(op);
  adjust(results[0].template getDefiningOp<Op>());
  return results;
}

Values BroadcastOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](BroadcastOp op) {
    op.setDims(prepend(0, shifted(getDims())));
  });
}

Values TransposeOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](TransposeOp op) {
    op.setDims(prepend(0, shifted(getDims())));
  });
}

Values ReshapeOp::batch(Batcher &b) { return b.batchAll(*this); }

Values ReduceOp::batch(Batcher &b) {
  return adjusted(b, *this,
                  [&](ReduceOp op) { op.setDims(shifted(getDims())); });
}

Values ConcatenateOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](ConcatenateOp op) { op.setDim(getDim() + 1); });
}

Values ReverseOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](ReverseOp op) { op.setDim(getDim() + 1); });
}

Values ReorderOp::batch(Batcher &b) {
  return adjusted(b, *this, [&](ReorderOp op) { op.setDim(getDim() + 1); });
}

Values PinOp::batch(Batcher &b) {
  return adjusted(b, *this,
                  [&](PinOp op) { op.setDim(getDim() + (getDim() >= 0)); });
}

Values ConstraintOp::batch(Batcher &b) {
  PartitionSpec spec = getSharding();
  spec.dims.insert(spec.dims.begin(), b.axes);
  return adjusted(b, *this, [&](ConstraintOp op) {
    op.setShardingAttr(b.getAttr<ShardingAttr>(spec));
  });
}

Values SliceOp::batch(Batcher &b) {
  return {b.batched(getOperand())
              .slice(b.batchedShape(*this), prepend(0, getStart()),
                     prepend(1, getStride()))};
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

template <class Op>
static Values batchLookup(Batcher &b, Op original) {
  return adjusted(b, original, [&](Op op) {
    op.setDims(shifted(original.getDims()));
    op.setBatch(prepend(0, shifted(original.getBatch())));
  });
}

Values GatherOp::batch(Batcher &b) {
  if (b.isBatched(getOperand()) || !getBatch().empty())
    return batchLookup(b, *this);
  // A table that the examples share is not copied.
  Values indices = llvm::map_to_vector(
      getIndices(), [&](Value v) -> Value { return b.batched(v); });
  return {b.make<GatherOp>(b.batchedType(*this), b.asIs(getOperand()), indices,
                           getDims(), getBatch())};
}

Values ScatterOp::batch(Batcher &b) { return batchLookup(b, *this); }

Values DotOp::batch(Batcher &b) {
  char label = 'a';
  while (getSignature().contains(label) && label != 'Z')
    label = label == 'z' ? 'A' : char(label + 1);
  DotLabels l = labels();
  l.lhs.insert(0, b.isBatched(getLhs()), label);
  l.rhs.insert(0, b.isBatched(getRhs()), label);
  return {b.dot({l.lhs, l.rhs, label + l.result}, b.asIs(getLhs()),
                b.asIs(getRhs()))};
}

/// The new dimension merges into the batch that attention already has.
template <class Op>
static Values batchAttention(Batcher &b, Op op) {
  int64_t batch = shapeOf(op.getQ())[0];
  auto merged = [&](Value value) {
    return shapeOf(value).with(0, b.count * batch);
  };
  Values operands;
  for (Value operand : op->getOperands()) {
    Expr value = b.batched(operand);
    Shape full = value.shape().with(1, batch);
    if (Dims kept = otherDims(full.rank(), 1); full != value.shape())
      value = value.reshape(pick(full, kept)).broadcast(full, kept);
    operands.push_back(value.reshape(merged(operand)));
  }
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  Values results;
  for (auto [result, original] :
       llvm::zip(copy->getResults(), op->getResults())) {
    result.setType(b.typeFor(dtypeOf(result), merged(result)));
    Shape wanted = b.batchedShape(original);
    Expr split = b(result).reshape(wanted.with(1, batch));
    results.push_back(wanted[1] == batch
                          ? split
                          : split.reduce(Combiner::Sum, 1).reshape(wanted));
  }
  return results;
}

Values AttentionOp::batch(Batcher &b) { return batchAttention(b, *this); }
Values AttentionGradOp::batch(Batcher &b) { return batchAttention(b, *this); }

} // namespace weft::ir
