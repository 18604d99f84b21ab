// The functions of floats that Weft has no op for, from those that it has.

#include "SourceOp.h"

#include <numbers>

namespace weft::ir::hlo {

using std::numbers::pi;

static Expr abs(Expr x) { return x.apply<AbsOp>(); }
static Expr exp(Expr x) { return x.apply<ExpOp>(); }
static Expr log(Expr x) { return x.apply<LogOp>(); }
static Expr log1p(Expr x) { return x.apply<Log1pOp>(); }
static Expr sqrt(Expr x) { return x.apply<SqrtOp>(); }
static Expr below(Expr x, double limit) {
  return x.compare(Predicate::LT, x.filled(limit));
}
/// The reciprocal tells the two zeros apart.
static Expr isNegative(Expr x) {
  return below(x, 0).apply<OrOp>(below(1 / x, 0));
}
static Expr withSignOf(Expr x, Expr size) {
  return isNegative(x).select(-size, size);
}

/// From the highest power down.
static Expr polynomial(Expr x, ArrayRef<double> coefficients) {
  Expr sum = x.filled(coefficients[0]);
  for (double coefficient : coefficients.drop_front())
    sum = sum * x + coefficient;
  return sum;
}

static Expr atan2(Expr y, Expr x) {
  Expr rise = abs(y), run = abs(x), isSteep = rise.compare(Predicate::GT, run);
  Expr slope = rise.equals(run).select(rise.apply<SignOp>(),
                                       isSteep.select(run / rise, rise / run));
  // Halving the angle twice leaves a slope below 0.2, where the series is
  // short.
  for (int round = 0; round < 2; ++round)
    slope = slope / (1 + sqrt(1 + slope * slope));
  SmallVector<double> series;
  for (int term = 11; term >= 0; --term)
    series.push_back((term % 2 ? -4.0 : 4.0) / (2 * term + 1));
  Expr angle = slope * polynomial(slope * slope, series);
  angle = isSteep.select(pi / 2 - angle, angle);
  return withSignOf(y, isNegative(x).select(pi - angle, angle));
}

static Expr erfc(Expr x) {
  Expr z = abs(x), tail;
  if (x.dtype() == DType::F64) {
    // Laplace's continued fraction, once subtracting from 1 would lose digits.
    Expr fraction = z;
    for (int term = 60; term > 0; --term)
      fraction = z + 0.5 * term / fraction;
    tail =
        below(z, 2).select(1 - z.apply<ErfOp>(),
                           exp(-z * z) * std::numbers::inv_sqrtpi / fraction);
  } else {
    // The coefficients are those of Numerical Recipes' Chebyshev fit, good
    // to 1.2e-7.
    Expr t = 1 / (1 + 0.5 * z);
    tail =
        t * exp(polynomial(t, {0.17087277, -0.82215223, 1.48851587, -1.13520398,
                               0.27886807, -0.18628806, 0.09678418, 0.37409196,
                               1.00002368, -1.26551223}) -
                z * z);
  }
  return below(x, 0).select(2 - tail, tail);
}

/// The coefficients are Mike Giles's, for f32. Newton's method finds the digits
/// of an f64.
static Expr erfInverse(Expr x) {
  Expr size = abs(x), w = -log((1 - size) * (1 + size));
  Expr y =
      size *
      below(w, 5).select(
          polynomial(w - 2.5, {2.81022636e-08, 3.43273939e-07, -3.5233877e-06,
                               -4.39150654e-06, 0.00021858087, -0.00125372503,
                               -0.00417768164, 0.246640727, 1.50140941}),
          polynomial(sqrt(w.apply<MinOp>(w.filled(17))) - 3,
                     {-0.000200214257, 0.000100950558, 0.00134934322,
                      -0.00367342844, 0.00573950773, -0.0076224613,
                      0.00943887047, 1.00167406, 2.83297682}));
  for (int round = 0; round < 5 && x.dtype() == DType::F64; ++round) {
    // In the tail it follows log(erfc), which is nearly straight.
    Expr tail = erfc(y),
         miss = below(size, 0.5).select(size - y.apply<ErfOp>(),
                                        tail * log(tail / (1 - size)));
    y = y + miss * exp(y * y) / (2 * std::numbers::inv_sqrtpi);
  }
  return withSignOf(x, size.equals(x.filled(1)).select(x.filled(INFINITY), y));
}

/// Stirling's series needs an argument of this much or more.
constexpr int GammaShift = 12;

static Expr turnsOf(Expr x) { return pi * (x - x.apply<RoundOp>()); }

static Expr logGamma(Expr x) {
  Expr reflects = below(x, 0.5), z = reflects.select(1 - x, x),
       far = z + GammaShift, product = z / far;
  for (int i = 1; i < GammaShift; ++i)
    product = product * ((z + i) / far);
  Expr y =
      (z - 0.5) * log(far) - far + 0.5 * std::log(2 * pi) - log(product) +
      polynomial(1 / (far * far), {-691.0 / 360360, 1.0 / 1188, -1.0 / 1680,
                                   1.0 / 1260, -1.0 / 360, 1.0 / 12}) /
          far;
  y = reflects.select(std::log(pi) - log(abs(turnsOf(x).apply<SinOp>())) - y,
                      y);
  return abs(x).equals(x.filled(INFINITY)).select(abs(x), y);
}

static Expr digamma(Expr x) {
  Expr reflects = below(x, 0.5), z = reflects.select(1 - x, x),
       far = z + GammaShift;
  Expr y = log(far) - 0.5 / far -
           polynomial(1 / (far * far), {-691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                        1.0 / 252, -1.0 / 120, 1.0 / 12, 0});
  for (int i = 0; i < GammaShift; ++i)
    y = y - 1 / (z + i);
  Expr turns = turnsOf(x);
  return reflects.select(
      turns.equals(x.filled(0))
          .select(x.filled(NAN),
                  y - pi * turns.apply<CosOp>() / turns.apply<SinOp>()),
      y);
}

static Expr roundAway(Expr x) {
  Expr whole = abs(x).apply<FloorOp>();
  return withSignOf(x, below(abs(x) - whole, 0.5).select(whole, whole + 1));
}

/// Past this, 1 is nothing beside a square, which may overflow.
constexpr double Large = 1e9;

static Expr asinh(Expr x) {
  Expr z = abs(x);
  return withSignOf(
      x, below(z, Large).select(log1p(z + z * z / (1 + sqrt(1 + z * z))),
                                log(z) + std::numbers::ln2));
}

static Expr acosh(Expr x) {
  Expr y = below(x, Large).select(log1p(x - 1 + sqrt((x - 1) * (x + 1))),
                                  log(x) + std::numbers::ln2);
  return below(x, 1).select(x.filled(NAN), y);
}

void addFunctionRules(Rules &rules) {
  // Those that training leans on stay in f32, where they vectorize.
  auto add = [&](StringRef name, Expr (*function)(Expr),
                 DType least = DType::F64) {
    rules[name] = {
        [=](SourceOp &op) -> Values {
          DType dtype = op.x[0].dtype();
          if (!op.expect(isFloat(dtype), "floats"))
            return {};
          return {function(op.x[0].to(dtype == DType::F64 ? dtype : least))
                      .to(dtype)};
        },
        1, Rule::Elementwise};
  };
  add("erfc", erfc, DType::F32);
  add("erf_inv", erfInverse, DType::F32);
  add("round_nearest_afz", roundAway, DType::F32);
  add("lgamma", logGamma);
  add("digamma", digamma);
  add("asinh", asinh);
  add("acosh", acosh);
  add("atanh", [](Expr x) { return 0.5 * (log1p(x) - log1p(-x)); });
  add("sinh", [](Expr x) {
    return 0.5 * (x.apply<Expm1Op>() - (-x).apply<Expm1Op>());
  });
  add("cosh", [](Expr x) { return 0.5 * (exp(x) + exp(-x)); });
  add("tan", [](Expr x) { return x.apply<SinOp>() / x.apply<CosOp>(); });
  add("atan", [](Expr x) { return atan2(x, x.filled(1)); });
  add("asin", [](Expr x) { return atan2(x, sqrt((1 - x) * (1 + x))); });
  add("acos", [](Expr x) { return atan2(sqrt((1 - x) * (1 + x)), x); });
  add("cbrt", [](Expr x) {
    return withSignOf(x, abs(x).apply<PowOp>(x.filled(1.0 / 3)));
  });
  rules["atan2"] = {[](SourceOp &op) {
                      return Values{
                          atan2(op.x[0].to(DType::F64), op.x[1].to(DType::F64))
                              .to(op.x[0].dtype())};
                    },
                    2, Rule::Elementwise};
}

} // namespace weft::ir::hlo
