// Gather and scatter.

#include "Rules.h"
#include "weft/Dialect/Backward.h"

namespace weft::ir {

using mlir::AffineExpr;
using Kind = FactorRule::Kind;

/// These two index as the gather or scatter `op` does.
template <class Op>
static Expr gatherAs(Backward &b, Op op, Expr from) {
  Shape shape =
      *inferGather(from.shape(), op.getIndices(), op.getDims(), op.getBatch());
  return b.make<GatherOp>(b.typeFor(from.dtype(), shape), from, op.getIndices(),
                          op.getDims(), op.getBatch());
}
template <class Op>
static Expr scatterAs(Backward &b, Op op, Combiner combiner, Expr into,
                      Expr updates) {
  return b.make<ScatterOp>(combiner, into, updates, op.getIndices(),
                           op.getDims(), op.getBatch());
}

LogicalResult GatherOp::verify() {
  return expectShape(
      *this, *this,
      inferGather(shapeOf(getOperand()), getIndices(), getDims(), getBatch()));
}

void GatherOp::backward(Backward &b) {
  Expr d = b.incoming(*this).wide();
  b.add(getOperand(), [&] {
    return scatterAs(b, *this, Combiner::Sum,
                     b.constant({d.dtype(), shapeOf(getOperand())}, 0), d);
  });
}

/// Adds the factors of a gather or scatter. Returns the dimensions of its
/// operand, its indices, and its gathered or scattered values.
template <class Op>
static std::array<FactorRule::Dims, 3>
addLookup(FactorRule &rule, Op op, Kind indexedKind, Kind positionKind) {
  Shape shape = shapeOf(op.getOperand()),
        positions = shapeOf(op.getIndices()[0]);
  FactorRule::Dims operand = rule.addAll(shape);
  for (int64_t d : op.getDims())
    rule.factors[operand[d][0]].kind = indexedKind;
  FactorRule::Dims indices = pick(operand, op.getBatch());
  while (indices.size() < positions.size())
    indices.push_back(rule.add(positions[std::ssize(indices)], positionKind));
  FactorRule::Dims values = indices;
  llvm::append_range(
      values,
      pick(operand, windowDims(shape.rank(), op.getDims(), op.getBatch())));
  return {operand, indices, values};
}

/// Each device looks up what it holds, and zeros for the rest.
FactorRule GatherOp::factorRule() {
  FactorRule rule;
  auto [operand, indices, values] =
      addLookup(rule, *this, Kind::Reduction, Kind::Parallel);
  rule.operands.assign(getNumOperands(), indices);
  rule.operands[0] = operand;
  rule.results = {values};
  rule.combiner = dtypeOf(*this) == DType::Bool ? Combiner::Max : Combiner::Sum;
  return rule;
}

/// Makes indices relative to the shard. Others' then fall out of range.
template <class Op>
static void shiftIndices(Op op, const Locality &where) {
  Builder b(op);
  for (auto [index, d] : llvm::zip(op.getIndicesMutable(), op.getDims()))
    if (Expr start = startOf(b, where, where.rule.operands[0][d], index.get()))
      index.set(b(index.get()) - start);
}

/// Indices count from the start of the whole operand.
static bool isIndexed(const FactorRule &rule, ArrayRef<int64_t> dims,
                      int factor) {
  return llvm::any_of(dims, [&](int64_t d) {
    return llvm::is_contained(rule.operands[0][d], factor);
  });
}

bool GatherOp::needsOffset(const FactorRule &rule, int factor) {
  return isIndexed(rule, getDims(), factor);
}

Values GatherOp::localize(const Locality &where) {
  shiftIndices(*this, where);
  return {};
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

Value GatherOp::emitElement(ElementBuilder &b, ArrayRef<AffineExpr> index) {
  auto [source, inRange] = lookupIndex(b, shapeOf(getOperand()), getIndices(),
                                       getDims(), getBatch(), index);
  return b.elementIf(inRange, getOperand(), source, zeroFor(b, *this));
}

LogicalResult ScatterOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())))
    return failure();
  return expectShape(
      *this, getUpdates(),
      inferGather(shapeOf(getOperand()), getIndices(), getDims(), getBatch()),
      "updates");
}

void ScatterOp::backward(Backward &b) {
  Expr d = b.incoming(*this).wide(), updates = b(getUpdates());
  if (getCombiner() == Combiner::Sum) {
    b.add(getOperand(), [&] { return d; });
    b.add(updates, [&] { return gatherAs(b, *this, d); });
    return;
  }
  if (getCombiner() == Combiner::Product) {
    // Zeros are counted apart, so that the other factors can be found by
    // dividing.
    Expr given = updates.wide(), isZero = given.equals(given.filled(0)),
         factors = isZero.select(given.filled(1), given);
    Expr zeros =
        scatterAs(b, *this, Combiner::Sum, d.filled(0), isZero.to(d.dtype()));
    d = scatterAs(b, *this, Combiner::Product, d, factors);
    b.add(getOperand(),
          [&] { return zeros.equals(d.filled(0)).select(d, d.filled(0)); });
    b.add(updates, [&] {
      return gatherAs(b, *this, zeros)
          .equals(isZero.to(d.dtype()))
          .select(gatherAs(b, *this, d * b(getOperand()).wide()) / factors,
                  given.filled(0));
    });
    return;
  }
  // Otherwise `d` goes to whichever values won their place.
  Expr operandWon, updateWon;
  if (getCombiner() == Combiner::Replace) {
    Expr ids = b.linearIndex(updates.shape());
    Expr nobody = b.constant({DType::I64, d.shape()}, -1);
    Expr winners = scatterAs(b, *this, Combiner::Replace, nobody, ids);
    operandWon = winners.equals(nobody);
    updateWon = gatherAs(b, *this, winners).equals(ids);
  } else {
    operandWon = b(*this).equals(getOperand());
    updateWon = gatherAs(b, *this, b(*this)).equals(updates);
    d = d / scatterAs(b, *this, Combiner::Sum, operandWon.to(d.dtype()),
                      updateWon.to(d.dtype()));
  }
  b.add(getOperand(), [&] { return operandWon.select(d, d.filled(0)); });
  b.add(updates, [&] {
    Expr picked = gatherAs(b, *this, d);
    return updateWon.select(picked, picked.filled(0));
  });
}

FactorRule ScatterOp::factorRule() {
  FactorRule rule;
  bool inOrder = getCombiner() == Combiner::Replace;
  auto [operand, indices, values] = addLookup(
      rule, *this, Kind::Parallel, inOrder ? Kind::Whole : Kind::Reduction);
  rule.operands.assign(getNumOperands(), indices);
  rule.operands[0] = operand;
  rule.operands[1] = values;
  rule.results = {operand};
  rule.combiner = inOrder ? Combiner::Sum : getCombiner();
  return rule;
}

bool ScatterOp::needsOffset(const FactorRule &rule, int factor) {
  return isIndexed(rule, getDims(), factor);
}

Work ScatterOp::work() { return {.bytes = bytesUsedBy(*this)}; }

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

Values ScatterOp::batch(Batcher &b) { return batchLookup(b, *this); }

} // namespace weft::ir
