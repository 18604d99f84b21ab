#include "Rows.h"

#include "weft/Analysis/Materialization.h"
#include "weft/Dialect/OpFacts.h"

namespace weft::ir {

std::optional<RowDims> RowDims::leading(const Shape &shape, int64_t rows) {
  RowDims dims;
  while (dims.first < shape.rank() && shape[dims.first] == 1)
    ++dims.first;
  int64_t found = 1;
  while (found < rows && dims.first + dims.count < shape.rank())
    found *= shape[dims.first + dims.count++];
  return found == rows ? std::optional(dims) : std::nullopt;
}

Shape RowDims::resize(const Shape &shape, int64_t rows) const {
  Dims sizes(count, 1);
  sizes[0] = rows;
  return splice(shape, first, count, sizes);
}

bool mayRunByRows(Operation *op) {
  return isFusible(op) || isCollective(op) || isa<DotOp>(op);
}

/// A collective keeps every dimension but those that it splits or joins.
static std::optional<RowRule> followCollective(Operation *op, RowDims rows) {
  for (StringRef name : {"split", "join"})
    if (auto dim = op->getAttrOfType<mlir::IntegerAttr>(name);
        dim && dim.getInt() >= rows.first &&
        dim.getInt() < rows.first + rows.count)
      return std::nullopt;
  return RowRule{{rows}, rows};
}

using Factors = SmallVector<int>;

static Factors factorsOf(Value value, const FactorRule::Dims &dims,
                         RowDims rows) {
  Factors factors;
  for (int64_t d : llvm::seq(rows.first, rows.first + rows.count))
    if (shapeOf(value)[d] != 1)
      llvm::append_range(factors, dims[d]);
  return factors;
}

/// Nothing if the value has only some of the factors, or others among them.
static std::optional<RowDims> locate(Value value, const FactorRule::Dims &dims,
                                     const Factors &factors) {
  RowDims rows;
  for (auto [d, dim] : llvm::enumerate(dims))
    if (llvm::any_of(dim,
                     [&](int f) { return llvm::is_contained(factors, f); })) {
      rows.first = rows ? rows.first : int64_t(d);
      rows.count = int64_t(d) + 1 - rows.first;
    }
  if (rows && factorsOf(value, dims, rows) != factors)
    return std::nullopt;
  return rows;
}

std::optional<RowRule> followRows(Operation *op, Value known, RowDims rows) {
  if (!mayRunByRows(op))
    return std::nullopt;
  if (isCollective(op))
    return followCollective(op, rows);

  FactorRule rule = cast<Shardable>(op).factorRule();
  Value result = op->getResult(0);
  Factors factors = factorsOf(
      known,
      known == result ? rule.results[0]
                      : rule.operands[llvm::find(op->getOperands(), known) -
                                      op->operand_begin()],
      rows);
  std::optional made = locate(result, rule.results[0], factors);
  if (!made || (!*made && !isa<ReduceOp, DotOp>(op)))
    return std::nullopt;
  auto kind = *made ? FactorRule::Kind::Parallel : FactorRule::Kind::Reduction;
  if (llvm::any_of(factors,
                   [&](int f) { return rule.factors[f].kind != kind; }))
    return std::nullopt;

  RowRule found{{}, *made, rule.combiner};
  for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands)) {
    std::optional own = locate(operand, dims, factors);
    if (!own)
      return std::nullopt;
    found.operands.push_back(*own);
  }
  // These would have to know where among the rows a part lies.
  if ((isa<ScatterOp>(op) && !found.operands[1]) ||
      (isa<DynamicSliceOp>(op) && !found.operands[0]) || isa<IotaOp>(op))
    return std::nullopt;
  return found;
}

} // namespace weft::ir
