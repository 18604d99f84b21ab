// Arithmetic, comparisons and the ops on bits.

#include "SourceOp.h"

namespace weft::ir::hlo {

static DType integerOf(int64_t bytes, bool isSigned) {
  using enum DType;
  constexpr std::array Signed = {I8, I16, I32, I64},
                       Unsigned = {U8, U16, U32, U64};
  return (isSigned ? Signed : Unsigned)[llvm::Log2_64(bytes)];
}

static int bitWidth(DType dtype) { return 8 * int(byteWidth(dtype)); }

Expr fromBits(Builder &b, Expr bits, DType dtype) {
  if (dtype == DType::Bool || bits.dtype() == DType::Bool ||
      dtype == bits.dtype())
    return bits.to(dtype);
  return b.make<BitcastOp>(b.typeFor(dtype, bits.shape()), bits);
}

Expr bitsOf(Builder &b, Expr x, bool isSigned) {
  return fromBits(b, x, integerOf(byteWidth(x.dtype()), isSigned));
}

static Expr shiftLeft(Expr x, int by) { return x.apply<ShlOp>(x.filled(by)); }
static Expr shiftRight(Expr x, int by) { return x.apply<ShrOp>(x.filled(by)); }

Expr totalOrderOf(Builder &b, Expr x) {
  Expr bits = bitsOf(b, x, /*isSigned=*/true);
  Expr flips =
      shiftRight(bitsOf(b, shiftRight(bits, bitWidth(x.dtype()) - 1)), 1);
  return bits.apply<XorOp>(bitsOf(b, flips, /*isSigned=*/true));
}

static Values compare(SourceOp &op) {
  auto [direction, order] = comparisonOf(op.op);
  std::optional predicate = symbolizePredicate(direction.lower());
  if (!op.expect(predicate.has_value(), "a direction such as LT") || !predicate)
    return {};
  if (order == "TOTALORDER" && isFloat(op.x[0].dtype()) &&
      op.x[1].dtype() == op.x[0].dtype())
    return {totalOrderOf(op.b, op.x[0])
                .compare(*predicate, totalOrderOf(op.b, op.x[1]))};
  return {op.x[0].compare(*predicate, op.x[1])};
}

/// The parts of a wider element lie along a last dimension, the lowest first.
static Values bitcast(SourceOp &op) {
  Expr x = op.x[0];
  int from = bitWidth(x.dtype()), to = bitWidth(op.type.dtype);
  const Shape &shape = op.type.shape;
  Shape wider = from > to ? x.shape() : shape;
  if (from != to)
    wider.push_back(std::max(from, to) / std::min(from, to));
  if (!op.expect(wider == (from > to ? shape : x.shape()),
                 "as many bits in the result"))
    return {};
  Expr bits = bitsOf(op.b, x);
  DType wide = integerOf(std::max(from, to) / 8, false);
  int64_t last = wider.rank() - 1;
  auto offsets = [&] {
    return (op.b.iota(DType::I32, wider, last) * std::min(from, to)).to(wide);
  };
  if (from > to)
    bits = bits.broadcast(wider, otherDims(wider.rank(), last))
               .apply<ShrOp>(offsets())
               .to(integerOf(to / 8, false));
  else if (from < to)
    bits = bits.to(wide).apply<ShlOp>(offsets()).reduce(Combiner::Sum, last);
  return {fromBits(op.b, bits, op.type.dtype)};
}

/// Adds neighbouring fields of 1, 2, 4... bits.
static Expr countOnes(Expr bits) {
  for (int width = 1; width < bitWidth(bits.dtype()); width *= 2) {
    Expr mask = bits.filled(0).apply<NotOp>() / (std::ldexp(1, width) + 1);
    bits = bits.apply<AndOp>(mask) + shiftRight(bits, width).apply<AndOp>(mask);
  }
  return bits;
}

static Expr countLeadingZeros(Expr bits) {
  for (int reach = 1; reach < bitWidth(bits.dtype()); reach *= 2)
    bits = bits.apply<OrOp>(shiftRight(bits, reach));
  return countOnes(bits.apply<NotOp>());
}

/// By squaring. A negative power of anything but 1 or -1 is 0.
static Expr integerPower(Expr base, Expr power) {
  Expr result = base.filled(1), square = base;
  for (int bit = 0; bit < bitWidth(base.dtype());
       ++bit, square = square * square)
    result = shiftRight(power, bit)
                 .apply<AndOp>(power.filled(1))
                 .equals(power.filled(0))
                 .select(result, result * square);
  Expr vanishes = power.compare(Predicate::LT, power.filled(0))
                      .apply<AndOp>(base.apply<AbsOp>().compare(
                          Predicate::NE, base.filled(1)));
  return vanishes.select(base.filled(0), result);
}

static Values reducePrecision(SourceOp &op) {
  int64_t exponent = 0, mantissa = 0;
  if (StringRef format = wordOf(op.get("format")); !format.empty()) {
    op.expect(
        format.consume_front("e") && !format.consumeInteger(10, exponent) &&
            format.consume_front("m") && !format.consumeInteger(10, mantissa),
        "a format such as e8m7");
  } else {
    exponent = op.number(op.get("exponent_bits"));
    mantissa = op.number(op.get("mantissa_bits"));
  }
  Expr x = op.x[0];
  if (!op.expect(isFloat(x.dtype()) && exponent > 0 && mantissa >= 0,
                 "floats, and a format that has bits"))
    return {};
  auto element = cast<mlir::FloatType>(mlir::getElementTypeOrSelf(x));
  int own = int(element.getFPMantissaWidth()) - 1;
  Expr y = x;
  if (mantissa < own) {
    int dropped = own - int(mantissa);
    Expr bits = bitsOf(op.b, x),
         odd = shiftRight(bits, dropped).apply<AndOp>(bits.filled(1));
    y = fromBits(
        op.b,
        shiftLeft(
            shiftRight(bits + odd + (std::ldexp(1, dropped - 1) - 1), dropped),
            dropped),
        x.dtype());
  }
  if (exponent < bitWidth(x.dtype()) - 1 - own) {
    int bias = (1 << (exponent - 1)) - 1;
    Expr size = y.apply<AbsOp>();
    y = size.compare(Predicate::GE, y.filled(std::ldexp(1, bias + 1)))
            .select(
                y * INFINITY,
                size.compare(Predicate::LT, y.filled(std::ldexp(1, 1 - bias)))
                    .select(y * 0, y));
  }
  return {x.equals(x).select(y, x)};
}

static Expr nextAfter(Builder &b, Expr x, Expr goal) {
  Expr order = totalOrderOf(b, x), rises = x.compare(Predicate::LT, goal),
       isZero = x.equals(x.filled(0));
  // The two zeros are 0 and -1 in that order, and count as one.
  Expr next = rises.select(isZero.select(order.filled(0), order) + 1,
                           isZero.select(order.filled(-1), order) - 1);
  Expr stepped = fromBits(b, totalOrderOf(b, next), x.dtype());
  return rises.apply<OrOp>(x.compare(Predicate::GT, goal))
      .select(stepped, x.equals(goal).select(goal, x + goal));
}

template <class Op>
static Rule unary() {
  return {[](SourceOp &op) { return Values{op.x[0].apply<Op>()}; }, 1,
          Rule::Elementwise};
}

template <class Op, class OnBools = Op>
static Rule binary() {
  return {[](SourceOp &op) {
            return Values{op.x[0].dtype() == DType::Bool
                              ? op.x[0].apply<OnBools>(op.x[1])
                              : op.x[0].apply<Op>(op.x[1])};
          },
          2, Rule::Elementwise};
}

static Rule shiftRightAs(bool isSigned) {
  return {[=](SourceOp &op) {
            return Values{
                fromBits(op.b,
                         bitsOf(op.b, op.x[0], isSigned)
                             .apply<ShrOp>(bitsOf(op.b, op.x[1], isSigned)),
                         op.x[0].dtype())};
          },
          2, Rule::Elementwise};
}

static Rule onBits(Expr (*function)(Expr)) {
  return {[=](SourceOp &op) {
            return Values{fromBits(op.b, function(bitsOf(op.b, op.x[0])),
                                   op.x[0].dtype())};
          },
          1, Rule::Elementwise};
}

void addElementwiseRules(Rules &rules) {
  rules.insert({{"abs", unary<AbsOp>()},
                {"add", binary<AddOp, OrOp>()},
                {"and", binary<AndOp>()},
                {"ceil", unary<CeilOp>()},
                {"cosine", unary<CosOp>()},
                {"count_leading_zeros", onBits(countLeadingZeros)},
                {"divide", binary<DivOp>()},
                {"erf", unary<ErfOp>()},
                {"exponential", unary<ExpOp>()},
                {"exponential_minus_one", unary<Expm1Op>()},
                {"floor", unary<FloorOp>()},
                {"log", unary<LogOp>()},
                {"log_plus_one", unary<Log1pOp>()},
                {"logistic", unary<LogisticOp>()},
                {"maximum", binary<MaxOp>()},
                {"minimum", binary<MinOp>()},
                {"multiply", binary<MulOp, AndOp>()},
                {"negate", unary<NegOp>()},
                {"not", unary<NotOp>()},
                {"or", binary<OrOp>()},
                {"popcnt", onBits(countOnes)},
                {"remainder", binary<RemOp>()},
                {"round_nearest_even", unary<RoundOp>()},
                {"rsqrt", unary<RsqrtOp>()},
                {"shift_left", binary<ShlOp>()},
                {"shift_right_arithmetic", shiftRightAs(true)},
                {"shift_right_logical", shiftRightAs(false)},
                {"sign", unary<SignOp>()},
                {"sine", unary<SinOp>()},
                {"sqrt", unary<SqrtOp>()},
                {"subtract", binary<SubOp>()},
                {"tanh", unary<TanhOp>()},
                {"xor", binary<XorOp>()}});

  auto add = [&](StringRef name, int operands, decltype(Rule::build) build) {
    rules[name] = {std::move(build), operands, Rule::Elementwise};
  };
  add("bitcast_convert", 1, bitcast);
  add("compare", 2, compare);
  add("reduce_precision", 1, reducePrecision);
  add("convert", 1,
      [](SourceOp &op) { return Values{op.x[0].to(op.type.dtype)}; });
  add("square", 1, [](SourceOp &op) { return Values{op.x[0] * op.x[0]}; });
  add("is_finite", 1, [](SourceOp &op) {
    return Values{op.x[0].apply<AbsOp>().compare(Predicate::LT,
                                                 op.x[0].filled(INFINITY))};
  });
  add("select", 3, [](SourceOp &op) {
    return Values{op.x[0].broadcast(op.x[1].shape()).select(op.x[1], op.x[2])};
  });
  add("clamp", 3, [](SourceOp &op) {
    Shape shape = op.x[1].shape();
    return Values{op.x[1]
                      .apply<MaxOp>(op.x[0].broadcast(shape))
                      .apply<MinOp>(op.x[2].broadcast(shape))};
  });
  add("power", 2, [](SourceOp &op) {
    return Values{isFloat(op.x[0].dtype()) ? op.x[0].apply<PowOp>(op.x[1])
                                           : integerPower(op.x[0], op.x[1])};
  });
  add("next_after", 2,
      [](SourceOp &op) { return Values{nextAfter(op.b, op.x[0], op.x[1])}; });
}

} // namespace weft::ir::hlo
