#include "Visibility.h"

namespace weft::ir::spelled {

/// A remat passes its masks through a barrier.
static View beforeBarriers(View view) {
  for (view = sourceOf(view); auto op = view.value.getDefiningOp<BarrierOp>();)
    view = sourceOf(
        {op->getOperand(cast<mlir::OpResult>(view.value).getResultNumber()),
         view.digits});
  return view;
}

static bool isOverPositions(const View &view) {
  return llvm::all_of(view.digits, [](Digit digit) {
    return digit.index == Index::Query || digit.index == Index::Key;
  });
}

/// The query's index less the key's, at a position in the view's elements.
static int64_t distanceAt(const Digits &digits, int64_t position) {
  int64_t distance = 0;
  for (auto [index, stride, size] : llvm::reverse(digits)) {
    distance += position % size * (index == Index::Query ? stride : -stride);
    position /= size;
  }
  return distance;
}

/// Whether each element is 0 or 1.
static bool isIndicator(const View &given) {
  View view = beforeBarriers(given);
  Operation *op = view.value.getDefiningOp();
  auto isBit = [](Value value) {
    return scalarOf(value) == 0.0 || scalarOf(value) == 1.0;
  };
  if (dtypeOf(view.value) == DType::Bool || !op)
    return dtypeOf(view.value) == DType::Bool;
  if (auto constant = dyn_cast<ConstantOp>(op); constant && !isBit(view.value))
    return !constant.getValue().isSplat() &&
           llvm::all_of(
               toHost(cast<mlir::DenseElementsAttr>(constant.getValue()))
                   .toVector<double>(),
               [](double x) { return x == 0 || x == 1; });
  if (isa<SelectOp>(op))
    return isBit(op->getOperand(1)) && isBit(op->getOperand(2));
  return isBit(view.value) ||
         ((isa<ConvertOp>(op) ||
           (isa<SubOp>(op) && scalarOf(op->getOperand(0)) == 1.0)) &&
          isIndicator(operandOf(view, op->getNumOperands() - 1)));
}

namespace {
/// query * its index + key * its index + offset
struct Affine {
  int64_t query = 0, key = 0, offset = 0;

  Affine plus(const Affine &other, int sign) const {
    return {query + sign * other.query, key + sign * other.key,
            offset + sign * other.offset};
  }
};
} // namespace

/// Only for signed integers too wide, and numbers too small, to wrap.
static std::optional<Affine> affineOf(const View &given, const Sizes &sizes,
                                      int reach) {
  constexpr double Largest = 1 << 24;
  View view = beforeBarriers(given);
  Operation *op = view.value.getDefiningOp();
  if (!op || reach == 0 ||
      !llvm::is_contained({DType::I32, DType::I64}, dtypeOf(view.value)))
    return std::nullopt;
  auto along = [&](const Digits &digits,
                   double first) -> std::optional<Affine> {
    if (digits.size() > 1 || std::abs(first) > Largest ||
        llvm::any_of(digits, [&](Digit digit) {
          return digit.stride != 1 || digit.size < sizes[digit.index] ||
                 (digit.index != Index::Query && digit.index != Index::Key);
        }))
      return std::nullopt;
    return Affine{extentOf(digits, Index::Query) > 1,
                  extentOf(digits, Index::Key) > 1, int64_t(first)};
  };
  if (std::optional scalar = scalarOf(view.value))
    return along({}, *scalar);
  if (auto iota = dyn_cast<IotaOp>(op)) {
    std::optional dims = byDimension(view.digits, shapeOf(iota));
    return dims ? along((*dims)[iota.getDim()], 0) : std::nullopt;
  }
  if (auto constant = dyn_cast<ConstantOp>(op);
      constant && view.digits.size() == 1) {
    std::vector values =
        toHost(cast<mlir::DenseElementsAttr>(constant.getValue()))
            .toVector<double>();
    auto skips = [](double a, double b) { return b != a + 1; };
    return llvm::adjacent_find(values, skips) == values.end()
               ? along(view.digits, values[0])
               : std::nullopt;
  }
  if (!isa<AddOp, SubOp, ConvertOp>(op))
    return std::nullopt;
  std::optional left = affineOf(operandOf(view, 0), sizes, reach - 1);
  if (!left || isa<ConvertOp>(op))
    return left;
  std::optional right = affineOf(operandOf(view, 1), sizes, reach - 1);
  return right ? std::optional(left->plus(*right, isa<AddOp>(op) ? 1 : -1))
               : std::nullopt;
}

void Visibility::require(Condition condition, int reach) {
  condition.view = beforeBarriers(condition.view);
  if (std::optional scalar = scalarOf(condition.view.value);
      scalar && (*scalar != 0) == condition.truth)
    return;
  if (reach == 0 || !condition.view.value.getDefiningOp() ||
      !takeApart(condition, reach - 1))
    others.push_back(condition);
}

bool Visibility::takeApart(const Condition &condition, int reach) {
  const auto &[view, truth] = condition;
  Operation *op = view.value.getDefiningOp();
  auto requireOf = [&](unsigned operand, bool wanted) {
    require({operandOf(condition.view, operand), wanted}, reach);
    return true;
  };
  bool isBool = dtypeOf(view.value) == DType::Bool;
  if (isa<ConvertOp>(op))
    return (isBool || isIndicator(view)) && requireOf(0, truth);
  if (isa<NotOp>(op))
    return isBool && requireOf(0, !truth);
  if (isa<SubOp>(op))
    return isIndicator(view) && requireOf(1, !truth);
  if ((isBool && (truth ? isa<AndOp>(op) : isa<OrOp>(op))) ||
      (truth && isa<MulOp>(op) &&
       (isIndicator(operandOf(view, 0)) || isIndicator(operandOf(view, 1)))))
    return requireOf(0, truth) && requireOf(1, truth);
  if (isa<SelectOp>(op))
    for (unsigned side : {1, 2})
      if (std::optional scalar = scalarOf(op->getOperand(side));
          scalar && (*scalar != 0) != truth)
        return requireOf(0, side == 2) && requireOf(3 - side, truth);
  // A mask for the longest sequence is often cut to the one at hand.
  if (auto slice = dyn_cast<SliceOp>(op)) {
    Shape whole = shapeOf(slice.getOperand());
    std::optional dims = byDimension(view.digits, shapeOf(slice));
    for (int d = 0; dims && d < whole.rank(); ++d) {
      Digits &own = (*dims)[d];
      if (whole[d] == shapeOf(slice)[d])
        continue;
      if (slice.getStart()[d] != 0 || slice.getStride()[d] != 1 ||
          own != sizes.digitsOf(own.empty() ? Index::Key : own[0].index))
        return false;
      own[0].size = whole[d];
    }
    return dims &&
           takeIfBand({{slice.getOperand(), join(*dims)}, truth}, reach);
  }
  return isa<CompareOp>(op) ? takeComparison(condition, reach)
                            : takeTable(condition);
}

bool Visibility::takeComparison(const Condition &condition, int reach) {
  using enum Predicate;
  Predicate predicate =
      condition.view.value.getDefiningOp<CompareOp>().getPredicate();
  View left = operandOf(condition.view, 0),
       right = operandOf(condition.view, 1);
  std::optional a = affineOf(left, sizes, 4), b = affineOf(right, sizes, 4);
  if (Affine gap = a && b ? a->plus(*b, -1) : Affine();
      std::abs(gap.query) == 1 && gap.key == -gap.query && predicate != EQ &&
      predicate != NE) {
    // It says that sign * (gap.query * distance + gap.offset) >= margin.
    int64_t sign = (predicate == GE || predicate == GT) == condition.truth ? 1
                                                                           : -1,
            margin = (predicate == GT || predicate == LT) == condition.truth;
    if (sign * gap.query > 0)
      least = std::max(least, margin - sign * gap.offset);
    else
      most = std::min(most, sign * gap.offset - margin);
    return true;
  }
  if (scalarOf(right.value) == 0.0 &&
      (predicate == NE || predicate == EQ ||
       (predicate == GT && isIndicator(left)))) {
    require({left, condition.truth == (predicate != EQ)}, reach);
    return true;
  }
  auto isOnly = [](const View &view, Index index) {
    return view.has(index) && llvm::all_of(view.digits, [&](Digit digit) {
             return digit.index == index || digit.index == Index::Batch;
           });
  };
  if (left.has(Index::Key))
    std::swap(left, right);
  if (segments || predicate != (condition.truth ? EQ : NE) ||
      dtypeOf(left.value) != DType::I32 || !isOnly(left, Index::Query) ||
      !isOnly(right, Index::Key))
    return false;
  segments = {left, right};
  return true;
}

/// A constant, as NumPy's tril makes it.
bool Visibility::takeTable(const Condition &condition) {
  const auto &[view, truth] = condition;
  auto constant = view.value.getDefiningOp<ConstantOp>();
  if (!constant || constant.getValue().isSplat() || !isOverPositions(view) ||
      view.digits.size() != 2 ||
      view.digits[0].stride * view.digits[1].stride != 1 ||
      extentOf(view.digits, Index::Query) < sizes[Index::Query] ||
      extentOf(view.digits, Index::Key) < sizes[Index::Key])
    return false;
  std::vector table = toHost(cast<mlir::DenseElementsAttr>(constant.getValue()))
                          .toVector<bool>();
  int64_t low = INT32_MAX, high = INT32_MIN;
  for (int64_t i = 0; i < std::ssize(table); ++i)
    if (table[i] == truth) {
      low = std::min(low, distanceAt(view.digits, i));
      high = std::max(high, distanceAt(view.digits, i));
    }
  for (int64_t i = 0; i < std::ssize(table); ++i)
    if (int64_t distance = distanceAt(view.digits, i);
        table[i] != truth && distance >= low && distance <= high)
      return false;
  least = std::max(least, low);
  most = std::min(most, high);
  return true;
}

bool Visibility::takeIfBand(const Condition &condition, int reach) {
  Visibility alone(sizes);
  alone.require(condition, reach);
  if (alone.mayHideAll())
    return false;
  least = std::max(least, alone.least);
  most = std::min(most, alone.most);
  return true;
}

bool Visibility::absorb(const View &given, double factor) {
  View term = beforeBarriers(given);
  Operation *op = term.value.getDefiningOp();
  auto hides = [&](unsigned operand) {
    return scalarOf(op->getOperand(operand)).value_or(0) * factor <=
           HiddenScore;
  };
  if (llvm::isa_and_present<SelectOp>(op))
    for (unsigned side : {1, 2})
      if (hides(side) && scalarOf(op->getOperand(3 - side)) == 0.0)
        return takeIfBand({operandOf(term, 0), side == 2}, 16);
  if (llvm::isa_and_present<MulOp>(op))
    for (unsigned side : {0, 1})
      if (hides(side) && isIndicator(operandOf(term, 1 - side)))
        return takeIfBand({operandOf(term, 1 - side), false}, 16);
  return false;
}

bool Visibility::mayHideAll() const {
  return segments || !others.empty() || least > std::min<int64_t>(most, 0) ||
         sizes[Index::Query] - sizes[Index::Key] > most;
}

} // namespace weft::ir::spelled
