// The bits of JAX's rbg keys: Philox 4x32 with ten rounds, as on XLA's CPUs.
// Each element comes from its own position, so it splits like any other value.

#include "SourceOp.h"

namespace weft::ir::hlo {

static Expr high(Expr x) { return x.apply<ShrOp>(x.filled(32)); }
static Expr joined(Expr low, Expr high) {
  Expr wide = high.to(DType::U64);
  return wide.apply<ShlOp>(wide.filled(32)).apply<OrOp>(low.to(DType::U64));
}

/// Four u32s for each of the u64 `counters`. Their upper half is the key, plus
/// any carry.
static std::array<Expr, 4> philox(Expr key, Expr counters, Expr upper) {
  constexpr std::array<double, 2> Factors = {0xD2511F53, 0xCD9E8D57},
                                  Steps = {0x9E3779B9, 0xBB67AE85};
  using enum DType;
  std::array words = {counters.to(U32), high(counters).to(U32), upper.to(U32),
                      high(upper).to(U32)};
  std::array keys = {key.to(U32), high(key).to(U32)};
  for (int round = 0; round < 10; ++round) {
    auto mix = [&](Expr product, Expr word, Expr own) {
      return high(product).to(U32).apply<XorOp>(word).apply<XorOp>(
          own.broadcast(word.shape()));
    };
    Expr first = words[0].to(U64) * Factors[0],
         second = words[2].to(U64) * Factors[1];
    words = {mix(second, words[1], keys[0]), second.to(U32),
             mix(first, words[3], keys[1]), first.to(U32)};
    keys = {keys[0] + Steps[0], keys[1] + Steps[1]};
  }
  return words;
}

static Values generate(SourceOp &op) {
  auto [dtype, shape] = typeOf(op.op->getResult(1));
  if (!op.expect(typeOf(op.x[0]) == TensorType{DType::U64, {2}} &&
                     isInteger(dtype),
                 "a state of two u64s, and integers"))
    return {};
  if (wordOf(op.get("algorithm", "rng_algorithm")) == "THREE_FRY")
    return op.refuse("XLA's own Threefry", "use JAX's default keys");
  Expr key = op.x[0].slice(0, 0, 1), first = op.x[0].slice(0, 1, 1);
  auto spread = [&](Expr one) { return one.reshape({}).broadcast(shape); };
  bool isWide = byteWidth(dtype) == 8;
  int64_t each = isWide ? 2 : 4;
  Expr position = op.b.linearIndex(shape).to(DType::U64),
       counters = spread(first) +
                  position.apply<ShrOp>(position.filled(isWide ? 1 : 2));
  Expr carries = counters.compare(Predicate::LT, spread(first)).to(DType::U64);
  auto [a, b, c, d] = philox(key.reshape({}), counters, spread(key) + carries);
  auto hasBit = [&](int bit) {
    return position.apply<AndOp>(position.filled(bit)).to(DType::Bool);
  };
  Expr bits =
      isWide ? hasBit(1).select(joined(c, d), joined(a, b))
             : hasBit(2).select(hasBit(1).select(d, c), hasBit(1).select(b, a));
  Expr next = first + double(llvm::divideCeilSigned(shape.elements(), each));
  return {op.b.make<ConcatenateOp>(op.x[0].getType(), Values{key, next}, 0),
          bits.to(dtype)};
}

void addRandomRules(Rules &rules) {
  rules["rng_bit_generator"] = {generate, 1, Rule::Other, 2};
}

} // namespace weft::ir::hlo
