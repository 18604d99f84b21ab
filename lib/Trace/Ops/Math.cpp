#include "weft/Trace/Math.h"

#include "Numbers.h"
#include "weft/Trace/Creation.h"

namespace weft {

using namespace detail;
using ir::Predicate;
using llvm::ArrayRef;

namespace {
/// The dtypes that an op works on.
enum class Takes : uint8_t { Any, Numbers, Floats, Integers, Bits };
} // namespace

static absl::StatusOr<DType> dtypeFor(Takes takes, DType common) {
  if (takes == Takes::Floats && !isFloat(common))
    return DType::F32;
  if (takes == Takes::Numbers && common == DType::Bool)
    return DType::I32;
  if ((takes == Takes::Bits && isFloat(common)) ||
      (takes == Takes::Integers && !isInteger(common)))
    return invalidArgument("expected integers",
                           takes == Takes::Bits ? " or bools" : "",
                           ", but found ", toString(common));
  return common;
}

/// Brings `operands` to one dtype and shape. The first `conditions` of them
/// must be bools, and stay so.
static Tensor pointwise(const char *name, Takes takes,
                        ArrayRef<Operand> operands,
                        llvm::function_ref<Expr(ArrayRef<Expr>)> build,
                        size_t conditions = 0) {
  llvm::SmallVector<Tensor> tensors;
  for (const Operand &operand : operands)
    if (const auto *tensor = std::get_if<Tensor>(&operand.value))
      tensors.push_back(*tensor);

  return traceOp(
      name, tensors, operands[0].site,
      [&](Builder &b, ArrayRef<Expr> x) -> absl::StatusOr<Expr> {
        WEFT_ASSIGN_OR_RETURN(DType common,
                              commonType(operands.drop_front(conditions)));
        WEFT_ASSIGN_OR_RETURN(common, dtypeFor(takes, common));
        WEFT_ASSIGN_OR_RETURN(Shape shape, broadcastShapes(x));
        llvm::SmallVector<Expr> values;
        for (const Operand &operand : operands) {
          DType dtype = values.size() < conditions ? DType::Bool : common;
          if (!std::holds_alternative<Tensor>(operand.value)) {
            WEFT_ASSIGN_OR_RETURN(values.emplace_back(),
                                  numberAs(b, operand, {dtype, shape}));
            continue;
          }
          Expr value = x.consume_front();
          if (values.size() < conditions && value.dtype() != dtype)
            return invalidArgument("expected a condition of bools, but found ",
                                   toString(ir::typeOf(value)));
          WEFT_ASSIGN_OR_RETURN(
              values.emplace_back(),
              broadcastValue(promoteTo(b, value, dtype), shape));
        }
        return build(values);
      });
}

template <class Op>
static Tensor unary(const char *name, Takes takes, const Operand &a) {
  return pointwise(name, takes, a,
                   [](ArrayRef<Expr> x) { return x[0].apply<Op>(); });
}

template <class Op>
static Tensor binary(const char *name, Takes takes, const Operand &a,
                     const Operand &b) {
  return pointwise(name, takes, {a, b},
                   [](ArrayRef<Expr> x) { return x[0].apply<Op>(x[1]); });
}

#define WEFT_BINARY(function, name, Op, takes)                                 \
  Tensor function(const Operand &a, const Operand &b) {                        \
    return binary<ir::Op>(name, Takes::takes, a, b);                           \
  }
WEFT_BINARY(operator+, "+", AddOp, Numbers)
WEFT_BINARY(operator-, "-", SubOp, Numbers)
WEFT_BINARY(operator*, "*", MulOp, Numbers)
WEFT_BINARY(operator/, "/", DivOp, Floats)
WEFT_BINARY(operator&, "&", AndOp, Bits)
WEFT_BINARY(operator|, "|", OrOp, Bits)
WEFT_BINARY(operator^, "^", XorOp, Bits)
WEFT_BINARY(maximum, "maximum", MaxOp, Any)
WEFT_BINARY(minimum, "minimum", MinOp, Any)
WEFT_BINARY(shiftLeft, "shiftLeft", ShlOp, Integers)
WEFT_BINARY(shiftRight, "shiftRight", ShrOp, Integers)

#define WEFT_COMPARISON(symbol, predicate)                                     \
  Tensor operator symbol(const Operand &a, const Operand &b) {                 \
    return pointwise(#symbol, Takes::Any, {a, b}, [](ArrayRef<Expr> x) {       \
      return x[0].compare(Predicate::predicate, x[1]);                         \
    });                                                                        \
  }
WEFT_COMPARISON(==, EQ)
WEFT_COMPARISON(!=, NE)
WEFT_COMPARISON(<, LT)
WEFT_COMPARISON(<=, LE)
WEFT_COMPARISON(>, GT)
WEFT_COMPARISON(>=, GE)

#define WEFT_UNARY(function, Op, takes)                                        \
  Tensor function(const Tensor &x, Site site) {                                \
    return unary<ir::Op>(#function, Takes::takes, {x, site});                  \
  }
WEFT_UNARY(abs, AbsOp, Numbers)
WEFT_UNARY(sign, SignOp, Numbers)
WEFT_UNARY(exp, ExpOp, Floats)
WEFT_UNARY(expm1, Expm1Op, Floats)
WEFT_UNARY(log, LogOp, Floats)
WEFT_UNARY(log1p, Log1pOp, Floats)
WEFT_UNARY(sqrt, SqrtOp, Floats)
WEFT_UNARY(rsqrt, RsqrtOp, Floats)
WEFT_UNARY(sin, SinOp, Floats)
WEFT_UNARY(cos, CosOp, Floats)
WEFT_UNARY(tanh, TanhOp, Floats)
WEFT_UNARY(erf, ErfOp, Floats)
WEFT_UNARY(sigmoid, LogisticOp, Floats)
WEFT_UNARY(floor, FloorOp, Floats)
WEFT_UNARY(ceil, CeilOp, Floats)
WEFT_UNARY(round, RoundOp, Floats)

Tensor operator-(const Operand &a) {
  return unary<ir::NegOp>("-", Takes::Numbers, a);
}
Tensor operator~(const Operand &a) {
  return unary<ir::NotOp>("~", Takes::Bits, a);
}
Tensor operator!(const Operand &a) { return a == false; }

Tensor where(const Operand &condition, const Operand &onTrue,
             const Operand &onFalse) {
  return pointwise(
      "where", Takes::Any, {condition, onTrue, onFalse},
      [](ArrayRef<Expr> x) { return x[0].select(x[1], x[2]); },
      /*conditions=*/1);
}

Tensor clamp(const Operand &x, const Operand &low, const Operand &high) {
  AttributeTo caller(x.site);
  return minimum(maximum(x, low), high);
}

/// Where the remainder that truncation leaves has the wrong sign for a floor.
static Expr overshoots(Expr rest, Expr divisor) {
  Expr zero = rest.filled(0), nonzero = rest.compare(Predicate::NE, zero);
  Expr negative = rest.compare(Predicate::LT, zero);
  return nonzero.apply<ir::AndOp>(
      negative.apply<ir::XorOp>(divisor.compare(Predicate::LT, zero)));
}

Tensor operator%(const Operand &a, const Operand &b) {
  return pointwise("%", Takes::Numbers, {a, b}, [](ArrayRef<Expr> x) {
    Expr rest = x[0].apply<ir::RemOp>(x[1]), wrapped = rest + x[1];
    return overshoots(rest, x[1]).select(wrapped, rest);
  });
}

Tensor floorDivide(const Operand &a, const Operand &b) {
  return pointwise("floorDivide", Takes::Numbers, {a, b}, [](ArrayRef<Expr> x) {
    Expr rest = x[0].apply<ir::RemOp>(x[1]), quotient = (x[0] - rest) / x[1];
    if (isFloat(rest.dtype()))
      quotient = quotient.apply<ir::RoundOp>();
    return quotient - overshoots(rest, x[1]).to(rest.dtype());
  });
}

Tensor pow(const Operand &base, const Operand &exponent) {
  // Small whole powers are products, which are exact for integers and fast.
  const auto *whole = std::get_if<int64_t>(&exponent.value);
  if (!whole || *whole < 0 || *whole > 64)
    return binary<ir::PowOp>("pow", Takes::Floats, base, exponent);
  return pointwise("pow", Takes::Numbers, base, [&](ArrayRef<Expr> x) {
    Expr result = x[0].filled(1), power = x[0];
    for (int64_t bits = *whole; bits != 0; bits /= 2, power = power * power)
      if (bits % 2 != 0)
        result = result * power;
    return result;
  });
}

Tensor square(const Tensor &x, Site site) { return Operand(x, site) * x; }
Tensor isNan(const Tensor &x, Site site) { return Operand(x, site) != x; }

Tensor isFinite(const Tensor &x, Site site) {
  AttributeTo caller(site);
  return abs(x) < std::numeric_limits<double>::infinity();
}

Tensor Tensor::astype(DType dtype, Site site) const {
  if (ok() && dtype == this->dtype())
    return *this;
  return traceOp("astype", *this, site,
                 [&](Builder &, ArrayRef<Expr> x) { return x[0].to(dtype); })
      .named(logicalAxes(), site);
}

Tensor bitcast(const Tensor &x, DType dtype, Site site) {
  return traceOp(
      "bitcast", x, site,
      [&](Builder &b, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        if (byteWidth(dtype) != byteWidth(x.dtype()) || dtype == DType::Bool ||
            x.dtype() == DType::Bool)
          return invalidArgument("expected numbers of one width, but found ",
                                 toString(x.dtype()), " and ", toString(dtype));
        return b.make<ir::BitcastOp>(b.typeFor(dtype, x.shape()), in[0]);
      });
}

} // namespace weft
