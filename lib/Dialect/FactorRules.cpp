// How each op that is not elementwise can be split over devices.

#include "weft/Dialect/Builder.h"

namespace weft::ir {

using Kind = FactorRule::Kind;

static FactorRule::Dims pick(const FactorRule::Dims &all,
                             ArrayRef<int64_t> dims) {
  FactorRule::Dims picked;
  for (int64_t d : dims)
    picked.push_back(all[d]);
  return picked;
}

FactorRule ConstantOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 0);
  for (FactorRule::Factor &factor : rule.factors)
    factor.kind = isSplat() ? Kind::Parallel : Kind::Whole;
  return rule;
}

FactorRule IotaOp::factorRule() {
  return FactorRule::elementwise(shapeOf(*this), 0);
}

FactorRule BroadcastOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 0);
  rule.operands = {pick(rule.results[0], getDims())};
  return rule;
}

FactorRule ReshapeOp::factorRule() {
  return FactorRule::reshape(shapeOf(getOperand()), shapeOf(*this));
}

std::optional<FactorRule> ReshapeOp::secondRule() {
  return FactorRule::regroup(shapeOf(getOperand()), shapeOf(*this));
}

FactorRule TransposeOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(getOperand()), 1);
  rule.results = {pick(rule.operands[0], getDims())};
  return rule;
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

/// As in a gather, each device reads what it holds, and zeros for the rest.
FactorRule DynamicSliceOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 2);
  rule.operands[0][getDim()] =
      rule.add(shapeOf(getOperand())[getDim()], Kind::Reduction);
  rule.operands[1].clear();
  rule.combiner = dtypeOf(*this) == DType::Bool ? Combiner::Max : Combiner::Sum;
  return rule;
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

FactorRule ReduceOp::factorRule() {
  Shape shape = shapeOf(getOperand());
  FactorRule rule = FactorRule::elementwise(shape, 1);
  for (int64_t d : getDims())
    rule.factors[d].kind = Kind::Reduction;
  rule.results = {pick(rule.operands[0], otherDims(shape.rank(), getDims()))};
  rule.combiner = getCombiner();
  return rule;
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

FactorRule ArgsortOp::factorRule() {
  FactorRule rule = FactorRule::elementwise(shapeOf(*this), 1);
  rule.factors.back().kind = Kind::Whole;
  return rule;
}

} // namespace weft::ir
