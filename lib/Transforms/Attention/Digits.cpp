#include "Digits.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace weft::ir::spelled {

Digits join(ArrayRef<Digits> parts) {
  Digits all;
  for (const Digits &part : parts)
    for (Digit digit : part) {
      if (!all.empty() && all.back().index == digit.index &&
          all.back().stride == digit.stride * digit.size)
        digit.size *= all.pop_back_val().size;
      if (digit.size > 1)
        all.push_back(digit);
    }
  return all;
}

std::optional<SmallVector<Digits>> byDimension(const Digits &digits,
                                               const Shape &shape) {
  SmallVector<Digits> dims;
  Digits left(llvm::reverse(digits));
  for (int64_t size : shape)
    for (Digits &own = dims.emplace_back(); size > 1;) {
      auto [index, stride, whole] = left.pop_back_val();
      int64_t part = std::min(size, whole);
      if (std::max(size, whole) % part != 0)
        return std::nullopt;
      own.push_back({index, stride * (whole / part), part});
      if (part < whole)
        left.push_back({index, stride, whole / part});
      size /= part;
    }
  return dims;
}

int64_t extentOf(const Digits &digits, Index index) {
  int64_t extent = 1;
  for (Digit digit : digits)
    extent *= digit.index == index ? digit.size : 1;
  return extent;
}

Digits Sizes::digitsOf(ArrayRef<Index> indices) const {
  return join(llvm::map_to_vector(indices, [&](Index index) {
    return Digits{{index, 1, (*this)[index]}};
  }));
}

static bool keepsElements(Operation *op, Roundings roundings) {
  if (!isa<ConvertOp>(op))
    return isa<ReshapeOp>(op);
  DType from = dtypeOf(op->getOperand(0)), to = dtypeOf(op->getResult(0));
  return isFloat(from) && isFloat(to) &&
         (roundings == Roundings::Drop || byteWidth(to) > byteWidth(from));
}

View sourceOf(View view, Roundings roundings) {
  while (Operation *op = view.value.getDefiningOp()) {
    if (!keepsElements(op, roundings)) {
      auto transpose = dyn_cast<TransposeOp>(op);
      auto broadcast = dyn_cast<BroadcastOp>(op);
      std::optional dims = byDimension(view.digits, shapeOf(view.value));
      if (!dims || !(transpose || broadcast))
        break;
      SmallVector<Digits> before(shapeOf(op->getOperand(0)).rank());
      for (auto [d, other] : llvm::enumerate(transpose ? transpose.getDims()
                                                       : broadcast.getDims()))
        before[transpose ? other : d] = (*dims)[transpose ? d : other];
      view.digits = join(before);
    }
    view.value = op->getOperand(0);
  }
  return view;
}

View operandOf(const View &view, unsigned operand) {
  return sourceOf(
      {view.value.getDefiningOp()->getOperand(operand), view.digits});
}

/// Splits the digits wherever one of `others` starts or ends.
static Digits cutAt(const Digits &digits, const Digits &others) {
  Digits cut;
  for (auto [index, stride, size] : digits) {
    Dims places = {stride, stride * size};
    for (Digit other : others)
      for (int64_t place : {other.stride, other.stride * other.size})
        if (other.index == index && place > stride && place < stride * size &&
            !llvm::is_contained(places, place))
          places.push_back(place);
    llvm::sort(places, std::greater());
    for (auto [high, low] : llvm::zip(places, llvm::drop_begin(places)))
      cut.push_back({index, low, high / low});
  }
  return cut;
}

Expr arrange(Builder &b, const View &view, const Digits &digits,
             const Shape &shape) {
  Digits from = cutAt(view.digits, digits), to = cutAt(digits, view.digits);
  auto sizesOf = [](const Digits &list) {
    auto sizes = llvm::map_range(list, std::mem_fn(&Digit::size));
    return Shape(sizes.begin(), sizes.end());
  };
  Dims order, kept;
  for (auto [d, digit] : llvm::enumerate(to))
    if (const Digit *found = llvm::find(from, digit); found != from.end()) {
      order.push_back(found - from.begin());
      kept.push_back(int64_t(d));
    }
  return b(view.value)
      .reshape(sizesOf(from))
      .transpose(order)
      .broadcast(sizesOf(to), kept)
      .reshape(shape);
}

static std::optional<double> scalarOf(Value value, int reach) {
  Operation *op = value.getDefiningOp();
  if (!op || reach == 0)
    return std::nullopt;
  auto firstOf = [](mlir::DenseElementsAttr splat) {
    auto one = splat.getType().clone(ArrayRef<int64_t>());
    return toHost(splat.resizeSplat(one)).toVector<double>()[0];
  };
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    auto splat = dyn_cast<mlir::SplatElementsAttr>(constant.getValue());
    return splat ? std::optional(firstOf(splat)) : std::nullopt;
  }
  if (isa<BarrierOp>(op))
    return scalarOf(
        op->getOperand(cast<mlir::OpResult>(value).getResultNumber()),
        reach - 1);
  if (!isa<BroadcastOp, ReshapeOp, TransposeOp, ConvertOp>(op) &&
      !(isa<NegOp, SqrtOp, RsqrtOp, MulOp, DivOp, PowOp>(op) &&
        isFloat(dtypeOf(value))))
    return std::nullopt;
  SmallVector<double, 2> x;
  for (Value operand : op->getOperands()) {
    std::optional known = scalarOf(operand, reach - 1);
    if (!known)
      return std::nullopt;
    x.push_back(*known);
  }
  double exact = llvm::TypeSwitch<Operation *, double>(op)
                     .Case([&](NegOp) { return -x[0]; })
                     .Case([&](SqrtOp) { return std::sqrt(x[0]); })
                     .Case([&](RsqrtOp) { return 1 / std::sqrt(x[0]); })
                     .Case([&](MulOp) { return x[0] * x[1]; })
                     .Case([&](DivOp) { return x[0] / x[1]; })
                     .Case([&](PowOp) { return std::pow(x[0], x[1]); })
                     .Default(x[0]);
  return firstOf(
      splatOf(toMLIR(op->getContext(), TensorType{dtypeOf(value)}), exact));
}

std::optional<double> scalarOf(Value value) { return scalarOf(value, 8); }

} // namespace weft::ir::spelled
