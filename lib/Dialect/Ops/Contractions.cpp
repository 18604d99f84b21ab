// Ops that work along whole dimensions: reduce, dot and argsort.

#include "Rules.h"
#include "weft/Dialect/Backward.h"

namespace weft::ir {

using mlir::PatternRewriter;
using Kind = FactorRule::Kind;

LogicalResult ReduceOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())) ||
      failed(expectDims(*this, getDims(), getOperand())))
    return failure();
  Shape shape = shapeOf(getOperand());
  return expectShape(*this, *this,
                     pick(shape, otherDims(shape.rank(), getDims())));
}

/// What comes before each element along `dim` times what comes after, by
/// doubling.
static Expr productOfOthers(Builder &b, Expr x, int64_t dim) {
  int64_t size = x.shape()[dim], rank = x.shape().rank();
  if (size < 2)
    return x.filled(1);
  auto moved = [&](Expr value, int64_t by) {
    Dims start(rank, 0);
    start[dim] = std::max<int64_t>(by, 0);
    Expr kept =
        value.slice(dim, std::max<int64_t>(-by, 0), size - std::abs(by));
    return b.make<PadOp>(x.getType(), kept, b.constant({x.dtype()}, 1), start,
                         Dims(rank, 1));
  };
  Expr before = moved(x, 1), after = moved(x, -1);
  for (int64_t reach = 1; reach < size; reach *= 2) {
    before = before * moved(before, reach);
    after = after * moved(after, -reach);
  }
  return before * after;
}

void ReduceOp::backward(Backward &b) {
  Expr x = b(getOperand()), d = b.incoming(*this);
  auto spread = [&](Expr value) {
    return value.broadcast(x.shape(), otherDims(x.shape().rank(), getDims()));
  };
  auto count = [&](Expr mask) {
    return mask.to(d.wide().dtype()).reduce(Combiner::Sum, getDims());
  };
  b.add(x, [&] {
    if (getCombiner() == Combiner::Sum)
      return spread(d);
    if (getCombiner() != Combiner::Product) {
      Expr won = spread(b(*this)).equals(x);
      Expr share = spread(d.wide() / count(won));
      return won.select(share, share.filled(0));
    }
    // Dividing the product would fail at zeros, and where it underflows.
    Expr others = spread(d.wide()), totals = x.wide();
    for (auto [i, dim] : llvm::enumerate(getDims())) {
      ArrayRef<int64_t> done = getDims().take_front(i);
      Expr partial =
          totals.reduce(Combiner::Product, done)
              .broadcast(x.shape(), otherDims(x.shape().rank(), done));
      others = others * productOfOthers(b, partial, dim);
    }
    return others;
  });
}

FactorRule ReduceOp::factorRule() {
  Shape shape = shapeOf(getOperand());
  FactorRule rule = FactorRule::elementwise(shape, 1);
  for (int64_t d : getDims())
    rule.factors[d].kind = Kind::Reduction;
  rule.results = {pick(rule.operands[0], otherDims(shape.rank(), getDims()))};
  rule.combiner = getCombiner();
  return rule;
}

Values ReduceOp::batch(Batcher &b) {
  return adjusted(b, *this,
                  [&](ReduceOp op) { op.setDims(shifted(getDims())); });
}

Work ReduceOp::work() { return {.bytes = bytesUsedBy(*this)}; }

LogicalResult DotOp::verify() {
  if (labels().str() != getSignature())
    return emitOpError("expected a signature such as \"ik,kj->ij\"");
  if (DType wanted = accumulatorOf(dtypeOf(getLhs())); dtypeOf(*this) != wanted)
    return emitOpError("expected a result of ") << toString(wanted);
  return expectShape(*this, *this,
                     inferDot(labels(), shapeOf(getLhs()), shapeOf(getRhs())));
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

void DotOp::backward(Backward &b) {
  Expr d = b.incoming(*this).to(dtypeOf(getLhs()));
  DotLabels l = labels();
  b.add(getLhs(), [&] { return b.dot({l.result, l.rhs, l.lhs}, d, getRhs()); });
  b.add(getRhs(), [&] { return b.dot({l.lhs, l.result, l.rhs}, getLhs(), d); });
}

FactorRule DotOp::factorRule() {
  FactorRule rule;
  DotLabels l = labels();
  std::map<char, FactorRule::Dim> factors;
  auto dimsOf = [&](const std::string &part, Value value) {
    FactorRule::Dims dims;
    for (auto [label, size] : llvm::zip(part, shapeOf(value))) {
      if (!factors.contains(label))
        factors[label] = rule.add(size, llvm::is_contained(l.result, label)
                                            ? Kind::Parallel
                                            : Kind::Reduction);
      dims.push_back(factors[label]);
    }
    return dims;
  };
  rule.operands = {dimsOf(l.lhs, getLhs()), dimsOf(l.rhs, getRhs())};
  rule.results = {dimsOf(l.result, *this)};
  return rule;
}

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

Work DotOp::work() {
  DotLabels l = labels();
  double flops = 2 * double(shapeOf(*this).elements());
  for (auto [label, size] : llvm::zip(l.lhs, shapeOf(getLhs())))
    flops *= llvm::is_contained(l.result, label) ? 1 : double(size);
  return {Work::Kind::Matmul, dtypeOf(getLhs()), allowsTf32(*this), flops,
          bytesUsedBy(*this)};
}

LogicalResult ArgsortOp::verify() {
  std::optional<TensorType> type = fromMLIR(getType());
  if (!type || type->shape.rank() == 0 || type->shape[-1] > INT32_MAX)
    return emitOpError("expected a last dimension of fewer than 2^31 elements");
  return success();
}

FactorRule ArgsortOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 1);
  rule.factors.back().kind = Kind::Whole;
  return rule;
}

/// A merge sort makes one pass for each doubling of its runs.
Work ArgsortOp::work() {
  int64_t length = std::max<int64_t>(shapeOf(*this)[-1], 2);
  return {.bytes = llvm::Log2_64_Ceil(length) * bytesUsedBy(*this)};
}

} // namespace weft::ir
