// Moves, and the instructions on integers, bits and predicates. Each works on
// its operands extended to 64 bits.

#include "Decode.h"

#include <algorithm>

namespace gpusim {

using U = uint64_t;
using S = int64_t;
using Wide = __int128;

static Wide wideOf(Type t, U value) {
  return t.kind == 's' ? Wide(S(t.extend(value))) : Wide(t.extend(value));
}

static U highProduct(Type t, U a, U b) {
  return U(__uint128_t(wideOf(t, a)) * __uint128_t(wideOf(t, b)) >> t.bits);
}

static Action decodeMove(Opcode &op) {
  int parts = std::max(op.sizes[0], op.sizes[1]),
      bits = op.types[0].bits / parts;
  U mask = ~U(0) >> (64 - bits);
  if (parts == 1)
    return lanewise([](U a) { return a; });
  if (op.sizes[0] == 1)
    return lanewise([=](U a, U b, U c, U d) {
      U low = (a & mask) | (b & mask) << bits;
      return parts == 2 ? low : low | (c & mask) << 2 * bits | d << 3 * bits;
    });
  return [=](Warp &warp, const Instruction &in) {
    Lanes rest = warp[in.slots[parts]];
    for (int i = 0; i < parts; ++i) {
      warp.write(in.slots[i], rest);
      for (U &value : rest)
        value >>= bits;
    }
  };
}

/// add, sub and mad that take or give a carry.
static Action withCarry(Opcode &op, Type t) {
  bool takes = op.name.ends_with('c'), gives = op.take("cc");
  bool subtracts = op.name.starts_with("sub");
  int half = op.takeOneOf({"lo", "hi"});
  return [=](Warp &warp, const Instruction &in) {
    warp.forEachLane([&](int l) {
      U a = warp[in.slots[1]][l], b = warp[in.slots[2]][l];
      if (half >= 0) {
        a = half == 0 ? a * b : highProduct(t, a, b);
        b = warp[in.slots[3]][l];
      }
      Wide term = Wide(b & t.mask()) + (takes ? warp[Kernel::Carry][l] : 0);
      Wide sum = Wide(a & t.mask()) + (subtracts ? -term : term);
      warp[in.slots[0]][l] = U(sum);
      if (gives)
        warp[Kernel::Carry][l] = sum >> t.bits != 0;
    });
  };
}

static Action decodeArithmetic(Opcode &op, Type t) {
  const std::string &name = op.name;
  if (name == "addc" || name == "subc" || name == "madc" ||
      std::ranges::count(op.modifiers, "cc"))
    return withCarry(op, t);
  if (name == "add")
    return lanewise([](U a, U b) { return a + b; });
  if (name == "sub")
    return lanewise([](U a, U b) { return a - b; });
  if (name == "neg")
    return lanewise([](U a) { return -a; });
  if (name == "abs")
    return lanewise([t](U a) { return S(t.extend(a)) < 0 ? -a : a; });
  if (name == "mul" || name == "mad") {
    U adds = name == "mad" ? ~U(0) : 0;
    if (op.takeOneOf({"lo", "wide", "hi"}) == 2)
      return lanewise(
          [=](U a, U b, U c) { return highProduct(t, a, b) + (c & adds); });
    return lanewise(
        [=](U a, U b, U c) { return t.extend(a) * t.extend(b) + (c & adds); });
  }
  if (name == "dp2a" && op.take("lo"))
    return lanewise([half = Type{t.kind, 16},
                     byte = Type{op.types[1].kind, 8}](U a, U b, U c) {
      return half.extend(a) * byte.extend(b) +
             half.extend(a >> 16) * byte.extend(b >> 8) + c;
    });
  if (name == "div" || name == "rem")
    return lanewise([t, isRest = name == "rem"](U a, U b) {
      Wide x = wideOf(t, a), y = wideOf(t, b);
      return y == 0 ? ~U(0) : U(isRest ? x % y : x / y);
    });
  if (name == "min" || name == "max")
    return lanewise([t, isMin = name == "min"](U a, U b) {
      return (t.keyOf(a) < t.keyOf(b)) == isMin ? a : b;
    });
  return {};
}

/// Each result byte is one of eight, or that one's sign in all its bits.
static U permute(U a, U b, U selector) {
  U bytes = uint32_t(a) | b << 32, result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    U byte = bytes >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static U lowBits(U count) { return count < 64 ? (U(1) << count) - 1 : ~U(0); }

static U shiftRight(Type t, U value, uint32_t by) {
  U sign = t.kind == 's' && S(t.extend(value)) < 0 ? ~U(0) : 0;
  return (by < 64 ? (t.extend(value) ^ sign) >> by : 0) ^ sign;
}

static Action decodeBits(Opcode &op, Type t) {
  const std::string &name = op.name;
  if (name == "and")
    return lanewise([](U a, U b) { return a & b; });
  if (name == "or")
    return lanewise([](U a, U b) { return a | b; });
  if (name == "xor")
    return lanewise([](U a, U b) { return a ^ b; });
  if (name == "not")
    return lanewise([](U a) { return ~a; });
  if (name == "shl")
    return lanewise(
        [](U a, U b) { return uint32_t(b) < 64 ? a << uint32_t(b) : 0; });
  if (name == "shr")
    return lanewise([t](U a, U b) { return shiftRight(t, a, b); });
  if (name == "shf") {
    bool isLeft = op.takeOneOf({"l", "r"}) == 0,
         wraps = op.takeOneOf({"wrap", "clamp"}) == 0;
    return lanewise([=](U a, U b, U c) {
      U both = uint32_t(a) | b << 32,
        by = wraps ? c & 31 : std::min<uint32_t>(c, 32);
      return isLeft ? both << by >> 32 : both >> by;
    });
  }
  if (name == "prmt")
    return lanewise([](U a, U b, U c) { return permute(a, b, c); });
  if (name == "clz")
    return lanewise(
        [t](U a) { return U(t.bits - std::bit_width(a & t.mask())); });
  if (name == "popc")
    return lanewise([t](U a) { return U(std::popcount(a & t.mask())); });
  if (name == "bfe")
    return lanewise([t](U a, U start, U length) {
      Type field{t.kind, std::min(int(length & 0xff), 64)};
      return field.bits == 0 ? 0 : field.extend(shiftRight(t, a, start & 0xff));
    });
  if (name == "bfi")
    return lanewise([](U a, U b, U start, U length) {
      U field =
          lowBits((start & 0xff) + (length & 0xff)) & ~lowBits(start & 0xff);
      return (b & ~field) | (a << (start & 63) & field);
    });
  return {};
}

Action decodeInteger(Opcode &op) {
  if (op.types.empty())
    return {};
  Type t = op.types[0];
  if (op.name == "mov")
    return decodeMove(op);
  if (op.name == "selp")
    return lanewise([](U a, U b, U c) { return c & 1 ? a : b; });
  if (t.isFloat())
    return {};
  if (op.name == "cvt")
    return lanewise(
        [t, from = op.types[1]](U a) { return t.extend(from.extend(a)); });
  if (op.name == "setp" && op.sizes[0] == 1) {
    // Bits 0 to 2 of its position, plus one, say whether less, equal and
    // greater pass.
    int passes = op.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge"}) + 1;
    return lanewise([=](U a, U b) {
      S x = t.keyOf(a), y = t.keyOf(b);
      return U(x < y ? passes : x == y ? passes >> 1 : passes >> 2) & 1;
    });
  }
  Action action = decodeArithmetic(op, t);
  return action ? action : decodeBits(op, t);
}

} // namespace gpusim
