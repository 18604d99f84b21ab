#include "Array.h"

#include <bit>
#include <cmath>

namespace weft::ir::reference {

/// `fn(op, dtype, a, b)`, where a unary op's b is its a.
template <class Op, class Fn>
static void each(OpTable &table, Fn fn) {
  table.define<Op>([=](Op op, Operands x, Results y) {
    for (auto [result, a, b] :
         llvm::zip(y[0].values, x.front()->values, x.back()->values))
      result = fn(op, x[0]->type.dtype, a, b);
  });
}

template <class Op>
static void real(OpTable &table, double (*fn)(double)) {
  each<Op>(table,
           [=](Op, DType, Number a, Number) { return Number{fn(a.real)}; });
}

template <class Op>
static void bitwise(OpTable &table, uint64_t (*fn)(uint64_t, uint64_t)) {
  each<Op>(table, [=](Op, DType dtype, Number a, Number b) {
    return Number{.whole = int64_t(fn(a.whole, b.whole) &
                                   (dtype == DType::Bool ? 1 : ~0ULL))};
  });
}

template <class Op>
static void combining(OpTable &table, Combiner combiner) {
  each<Op>(table, [=](Op, DType dtype, Number a, Number b) {
    return combine(combiner, dtype, a, b);
  });
}

static Number negate(Number a) {
  return {-a.real, int64_t(0 - uint64_t(a.whole))};
}

static Number divide(DType dtype, Number a, Number b) {
  if (isFloat(dtype))
    return {a.real / b.real};
  if (b.whole == 0)
    return {.whole = -1};
  if (isUnsignedInteger(dtype))
    return {.whole = int64_t(uint64_t(a.whole) / uint64_t(b.whole))};
  return b.whole == -1 ? negate(a) : Number{.whole = a.whole / b.whole};
}

static bool holds(Predicate predicate, DType dtype, Number a, Number b) {
  bool less = isLess(dtype, a, b), greater = isLess(dtype, b, a);
  bool equal = a.real == b.real && a.whole == b.whole;
  // In the order of Predicate.
  return std::array{equal,         !equal,  less,
                    less || equal, greater, greater || equal}[int(predicate)];
}

static Number convert(DType from, DType to, Number a) {
  if (to == DType::Bool)
    return {.whole = a.real != 0 || a.whole != 0};
  if (isFloat(from) == isFloat(to))
    return a;
  if (isFloat(to)) {
    long double exact = from == DType::U64 ? (long double)uint64_t(a.whole)
                                           : (long double)a.whole;
    return {to == DType::F64 ? double(exact) : float(exact)};
  }
  return dispatch(to, [&]<class T>(T) -> Number {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (!std::isnan(a.real))
        return {.whole = int64_t(T(std::clamp<long double>(
                    a.real, Limits::min(), Limits::max())))};
    }
    return {};
  });
}

/// Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", with 20
/// rounds.
uint64_t threefry(uint64_t key, uint64_t counter) {
  std::array<uint32_t, 3> schedule = {uint32_t(key >> 32), uint32_t(key)};
  schedule[2] = schedule[0] ^ schedule[1] ^ 0x1bd11bda;
  auto x = uint32_t(counter >> 32), y = uint32_t(counter);
  for (uint32_t block = 0;; ++block) {
    x += schedule[block % 3];
    y += schedule[(block + 1) % 3] + block;
    if (block == 5)
      return uint64_t(x) << 32 | y;
    for (int rotation :
         block % 2 ? std::array{17, 29, 16, 24} : std::array{13, 15, 26, 6}) {
      x += y;
      y = std::rotl(y, rotation) ^ x;
    }
  }
}

static void defineFloatOps(OpTable &table) {
  real<CeilOp>(table, std::ceil);
  real<CosOp>(table, std::cos);
  real<ErfOp>(table, std::erf);
  real<ExpOp>(table, std::exp);
  real<Expm1Op>(table, std::expm1);
  real<FloorOp>(table, std::floor);
  real<LogOp>(table, std::log);
  real<Log1pOp>(table, std::log1p);
  real<LogisticOp>(table, [](double x) { return 1 / (1 + std::exp(-x)); });
  real<RoundOp>(table, std::nearbyint);
  real<RsqrtOp>(table, [](double x) { return 1 / std::sqrt(x); });
  real<SinOp>(table, std::sin);
  real<SqrtOp>(table, std::sqrt);
  real<TanhOp>(table, std::tanh);
  each<PowOp>(table, [](auto, DType, Number a, Number b) {
    return Number{std::pow(a.real, b.real)};
  });
}

static void defineBitOps(OpTable &table) {
  bitwise<AndOp>(table, [](uint64_t a, uint64_t b) { return a & b; });
  bitwise<OrOp>(table, [](uint64_t a, uint64_t b) { return a | b; });
  bitwise<XorOp>(table, [](uint64_t a, uint64_t b) { return a ^ b; });
  bitwise<NotOp>(table, [](uint64_t a, uint64_t) { return ~a; });
  bitwise<ShlOp>(table,
                 [](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; });
  bitwise<ThreefryOp>(table, threefry);
  each<ShrOp>(table, [](auto, DType dtype, Number a, Number b) {
    auto count = uint64_t(b.whole);
    if (isSignedInteger(dtype))
      return Number{.whole = a.whole >> std::min<uint64_t>(count, 63)};
    return Number{.whole =
                      count < 64 ? int64_t(uint64_t(a.whole) >> count) : 0};
  });
  table.define<BitcastOp>([](auto, Operands x, Results y) {
    HostTensor from = x[0]->toHost(), to(y[0].type);
    llvm::copy(from.bytes(), to.bytes().begin());
    y[0] = Array(to);
  });
}

void definePointwiseOps(OpTable &table) {
  defineFloatOps(table);
  defineBitOps(table);
  combining<AddOp>(table, Combiner::Sum);
  combining<MulOp>(table, Combiner::Product);
  combining<MinOp>(table, Combiner::Min);
  combining<MaxOp>(table, Combiner::Max);
  each<NegOp>(table, [](auto, DType, Number a, Number) { return negate(a); });
  each<SubOp>(table, [](auto, DType dtype, Number a, Number b) {
    return combine(Combiner::Sum, dtype, a, negate(b));
  });
  each<DivOp>(table, [](auto, DType dtype, Number a, Number b) {
    return divide(dtype, a, b);
  });
  each<RemOp>(table, [](auto, DType dtype, Number a, Number b) {
    if (isFloat(dtype))
      return Number{std::fmod(a.real, b.real)};
    return Number{.whole = int64_t(
                      a.whole - uint64_t(divide(dtype, a, b).whole) * b.whole)};
  });
  each<AbsOp>(table, [](auto, DType dtype, Number a, Number) {
    return std::signbit(a.real) || isLess(dtype, a, {}) ? negate(a) : a;
  });
  each<SignOp>(table, [](auto, DType dtype, Number a, Number) {
    if (isLess(dtype, a, {}))
      return Number{-1, -1};
    return isLess(dtype, {}, a) ? Number{1, 1} : a;
  });
  each<CompareOp>(table, [](CompareOp op, DType dtype, Number a, Number b) {
    return Number{.whole = holds(op.getPredicate(), dtype, a, b)};
  });
  table.define<ConvertOp>([](auto, Operands x, Results y) {
    for (auto [result, a] : llvm::zip(y[0].values, x[0]->values))
      result = convert(x[0]->type.dtype, y[0].type.dtype, a);
  });
  table.define<SelectOp>([](auto, Operands x, Results y) {
    for (auto [i, result] : llvm::enumerate(y[0].values))
      result = x[x[0]->values[i].whole ? 1 : 2]->values[i];
  });
}

} // namespace weft::ir::reference
