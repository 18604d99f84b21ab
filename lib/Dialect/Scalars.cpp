// The arithmetic of each pointwise op.

#include "weft/Dialect/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace weft::ir {

namespace arith = mlir::arith;
namespace math = mlir::math;
using FloatTest = arith::CmpFPredicate;
using IntTest = arith::CmpIPredicate;

static Type bitsOf(MLIRContext *context, DType dtype) {
  return mlir::IntegerType::get(context, byteWidth(dtype) * 8);
}

Type computeType(MLIRContext *context, DType dtype) {
  return isInteger(dtype) ? bitsOf(context, dtype)
                          : toMLIR(context, accumulatorOf(dtype));
}

Type storageType(MLIRContext *context, DType dtype) {
  return isFloat(dtype) && dtype != DType::BF16 && !isFloat8(dtype)
             ? toMLIR(context, dtype)
             : bitsOf(context, dtype);
}

Type shapedLike(Type like, Type element) {
  auto vector = dyn_cast<mlir::VectorType>(like);
  return vector ? vector.clone(element) : element;
}

static Value constant(ScalarBuilder &b, Type type, mlir::TypedAttr value) {
  if (auto vector = dyn_cast<mlir::VectorType>(type))
    value = mlir::DenseElementsAttr::get(vector, value);
  return arith::ConstantOp::create(b, value);
}

Value integer(ScalarBuilder &b, Type type, int64_t value) {
  Type element = mlir::getElementTypeOrSelf(type);
  llvm::APInt bits =
      llvm::APInt(64, value).trunc(element.getIntOrFloatBitWidth());
  return constant(b, type, b.getIntegerAttr(element, bits));
}

Value number(ScalarBuilder &b, Type type, double value) {
  Type element = mlir::getElementTypeOrSelf(type);
  return element.isInteger()
             ? integer(b, type, int64_t(value))
             : constant(b, type, b.getFloatAttr(element, value));
}

Value splatValue(ScalarBuilder &b, mlir::DenseElementsAttr splat, DType dtype) {
  Type type = computeType(b.getContext(), dtype);
  if (isFloat(dtype))
    return number(b, type,
                  splat.getSplatValue<mlir::FloatAttr>().getValueAsDouble());
  return integer(b, type, splat.getSplatValue<llvm::APInt>().getSExtValue());
}

template <class Op>
static Value castTo(ScalarBuilder &b, Value value, Type element) {
  Type type = shapedLike(value.getType(), element);
  return type == value.getType() ? value : Op::create(b, type, value);
}

/// `Op` with a constant on the right.
template <class Op>
static Value with(ScalarBuilder &b, Value value, int64_t right) {
  return Op::create(b, value, integer(b, value.getType(), right));
}

static Value test(ScalarBuilder &b, IntTest how, Value value, int64_t right) {
  return arith::CmpIOp::create(b, how, value,
                               integer(b, value.getType(), right));
}
static Value test(ScalarBuilder &b, FloatTest how, Value value, double right) {
  return arith::CmpFOp::create(b, how, value,
                               number(b, value.getType(), right));
}

/// `replacement` where `condition` holds, and `value` elsewhere.
static Value replaceIf(ScalarBuilder &b, Value condition, int64_t replacement,
                       Value value) {
  Type type = value.getType();
  Value other = mlir::getElementTypeOrSelf(type).isInteger()
                    ? integer(b, type, replacement)
                    : number(b, type, double(replacement));
  return arith::SelectOp::create(b, condition, other, value);
}

/// An i32 whose upper half is the nearest bf16, ties to even.
static Value roundedBits(ScalarBuilder &b, Value value) {
  Value bits = castTo<arith::BitcastOp>(b, value, b.getI32Type());
  Value odd = with<arith::AndIOp>(b, with<arith::ShRUIOp>(b, bits, 16), 1);
  Value rounded =
      arith::AddIOp::create(b, with<arith::AddIOp>(b, bits, 0x7fff), odd);
  return replaceIf(b, test(b, FloatTest::UNO, value, 0), 0x7fc00000, rounded);
}

namespace {

/// Converts 8-bit floats with integer ops, since few processors can do it. No
/// step makes a subnormal f32, which a CPU would flush.
class Float8Code {
public:
  Float8Code(ScalarBuilder &b, DType dtype)
      : b(b), hasInfinity(dtype == DType::E5M2),
        mantissa(propertiesOf(dtype).digits - 1), shift(23 - mantissa),
        leastExponent(hasInfinity ? -14 : -6) {}

  Value decode(Value stored) const {
    Value bits = castTo<arith::ExtUIOp>(b, stored, b.getI32Type()),
          size = with<arith::AndIOp>(b, bits, 0x7f),
          moved = with<arith::ShLIOp>(b, size, shift);
    Value small =
        bitsOf(scaled(castTo<arith::SIToFPOp>(b, size, b.getF32Type()),
                      leastExponent - mantissa));
    Value magnitude =
        select(test(b, IntTest::sge, size, hasInfinity ? 0x7c : 0x7f),
               with<arith::OrIOp>(b, moved, Special),
               select(test(b, IntTest::slt, size, 1 << mantissa), small,
                      with<arith::AddIOp>(b, moved, rebias())));
    return withSign(magnitude, with<arith::ShLIOp>(b, bits, 24));
  }

  Value encode(Value value) const {
    Value bits = bitsOf(value), size = with<arith::AndIOp>(b, bits, 0x7fffffff);
    Value small = castTo<arith::FPToSIOp>(
        b, scaled(floatOf(size), mantissa - leastExponent), b.getI32Type());
    Value normal =
        with<arith::ShRUIOp>(b, with<arith::SubIOp>(b, size, rebias()), shift);
    Value special =
        hasInfinity
            ? with<arith::AndIOp>(b, with<arith::ShRUIOp>(b, size, shift), 0x7f)
            : integer(b, size.getType(), 0x7f);
    Value magnitude = select(test(b, IntTest::sge, size, Special), special,
                             select(isSubnormal(size), small, normal));
    Value sign =
        with<arith::AndIOp>(b, with<arith::ShRUIOp>(b, bits, 24), 0x80);
    return castTo<arith::TruncIOp>(b, arith::OrIOp::create(b, magnitude, sign),
                                   b.getI8Type());
  }

  Value round(Value value) const {
    Value bits = bitsOf(value), size = with<arith::AndIOp>(b, bits, 0x7fffffff);
    Value odd = with<arith::AndIOp>(b, with<arith::ShRUIOp>(b, size, shift), 1);
    Value normal = with<arith::AndIOp>(
        b,
        arith::AddIOp::create(
            b, with<arith::AddIOp>(b, size, (1 << (shift - 1)) - 1), odd),
        -(1 << shift));
    Value small =
        bitsOf(scaled(math::RoundEvenOp::create(
                          b, scaled(floatOf(size), mantissa - leastExponent)),
                      leastExponent - mantissa));
    auto largest = std::bit_cast<int32_t>(hasInfinity ? 57344.F : 448.F);
    Value magnitude = replaceIf(b, test(b, IntTest::sgt, normal, largest),
                                hasInfinity ? Special : QuietNan,
                                select(isSubnormal(size), small, normal));
    return withSign(
        replaceIf(b, test(b, IntTest::sgt, size, Special), QuietNan, magnitude),
        bits);
  }

private:
  /// The exponent bits of an f32 that is not finite.
  static constexpr int64_t Special = 0x7f800000, QuietNan = 0x7fc00000;

  /// What an f32's exponent bits are ahead by.
  int64_t rebias() const { return int64_t(126 + leastExponent) << 23; }
  Value isSubnormal(Value size) const {
    return test(b, IntTest::slt, size, rebias() + (1 << 23));
  }
  Value bitsOf(Value value) const {
    return castTo<arith::BitcastOp>(b, value, b.getI32Type());
  }
  Value floatOf(Value bits) const {
    return castTo<arith::BitcastOp>(b, bits, b.getF32Type());
  }
  Value scaled(Value value, int exponent) const {
    return arith::MulFOp::create(
        b, value, number(b, value.getType(), std::ldexp(1, exponent)));
  }
  Value select(Value condition, Value onTrue, Value onFalse) const {
    return arith::SelectOp::create(b, condition, onTrue, onFalse);
  }
  Value withSign(Value magnitude, Value model) const {
    return floatOf(arith::OrIOp::create(
        b, magnitude, with<arith::AndIOp>(b, model, 0x80000000)));
  }

  ScalarBuilder &b;
  bool hasInfinity;
  int mantissa, shift, leastExponent;
};

} // namespace

Value fromStorage(ScalarBuilder &b, Value stored, DType dtype) {
  if (isFloat8(dtype))
    return Float8Code(b, dtype).decode(stored);
  if (dtype == DType::Bool)
    return test(b, IntTest::ne, stored, 0);
  if (dtype == DType::F16)
    return castTo<arith::ExtFOp>(b, stored, b.getF32Type());
  if (dtype != DType::BF16)
    return stored;
  Value bits = castTo<arith::ExtUIOp>(b, stored, b.getI32Type());
  return castTo<arith::BitcastOp>(b, with<arith::ShLIOp>(b, bits, 16),
                                  b.getF32Type());
}

/// Widening an f16 can change a NaN, so one that has only been moved is taken
/// from where it was widened. Null if `value` was computed.
static Value movedHalf(ScalarBuilder &b, Value value) {
  if (auto widened = value.getDefiningOp<arith::ExtFOp>())
    return widened.getIn();
  if (auto spread = value.getDefiningOp<mlir::vector::BroadcastOp>())
    if (Value half = movedHalf(b, spread.getSource()))
      return mlir::vector::BroadcastOp::create(
          b, shapedLike(value.getType(), b.getF16Type()), half);
  auto select = value.getDefiningOp<arith::SelectOp>();
  if (!select)
    return {};
  std::array sides = {select.getTrueValue(), select.getFalseValue()};
  std::array halves = {movedHalf(b, sides[0]), movedHalf(b, sides[1])};
  if (!halves[0] && !halves[1])
    return {};
  for (auto [side, half] : llvm::zip(sides, halves))
    side = castTo<arith::BitcastOp>(
        b, half ? half : castTo<arith::TruncFOp>(b, side, b.getF16Type()),
        b.getI16Type());
  return castTo<arith::BitcastOp>(
      b, arith::SelectOp::create(b, select.getCondition(), sides[0], sides[1]),
      b.getF16Type());
}

Value toStorage(ScalarBuilder &b, Value value, DType dtype) {
  if (isFloat8(dtype))
    return Float8Code(b, dtype).encode(value);
  if (dtype == DType::Bool)
    return castTo<arith::ExtUIOp>(b, value, b.getI8Type());
  if (dtype == DType::F16) {
    Value half = movedHalf(b, value);
    return half ? half : castTo<arith::TruncFOp>(b, value, b.getF16Type());
  }
  if (dtype != DType::BF16)
    return value;
  Value bits = castTo<arith::BitcastOp>(b, value, b.getI32Type());
  return castTo<arith::TruncIOp>(b, with<arith::ShRUIOp>(b, bits, 16),
                                 b.getI16Type());
}

Value roundTo(ScalarBuilder &b, Value value, DType dtype) {
  if (isFloat8(dtype))
    return Float8Code(b, dtype).round(value);
  if (dtype == DType::F16)
    return fromStorage(b, toStorage(b, value, dtype), dtype);
  if (dtype != DType::BF16)
    return value;
  return castTo<arith::BitcastOp>(
      b, with<arith::AndIOp>(b, roundedBits(b, value), 0xffff0000),
      b.getF32Type());
}

/// The op among three that suits `dtype`. Bools count as unsigned.
template <class Float, class Signed, class Unsigned = Signed>
static Value byKind(ScalarBuilder &b, DType dtype, Value x, Value y) {
  if (isFloat(dtype))
    return Float::create(b, x, y);
  if (isSignedInteger(dtype))
    return Signed::create(b, x, y);
  return Unsigned::create(b, x, y);
}

static Value compare(ScalarBuilder &b, Predicate predicate, DType dtype,
                     Value x, Value y) {
  using enum arith::CmpFPredicate;
  using enum arith::CmpIPredicate;
  // In the order of Predicate.
  constexpr std::array Floats = {OEQ, UNE, OLT, OLE, OGT, OGE};
  constexpr std::array Signed = {eq, ne, slt, sle, sgt, sge};
  constexpr std::array Unsigned = {eq, ne, ult, ule, ugt, uge};
  if (isFloat(dtype))
    return arith::CmpFOp::create(b, Floats[int(predicate)], x, y);
  return arith::CmpIOp::create(
      b, (isSignedInteger(dtype) ? Signed : Unsigned)[int(predicate)], x, y);
}

Value combine(ScalarBuilder &b, Combiner combiner, DType dtype, Value earlier,
              Value later) {
  if (combiner == Combiner::Sum)
    return byKind<arith::AddFOp, arith::AddIOp>(b, dtype, earlier, later);
  if (combiner == Combiner::Product)
    return byKind<arith::MulFOp, arith::MulIOp>(b, dtype, earlier, later);
  if (combiner == Combiner::Replace)
    return later;
  // Shorter than arith.maximumf, which also orders the two zeros.
  Predicate wins = combiner == Combiner::Max ? Predicate::GT : Predicate::LT;
  Value best = arith::SelectOp::create(
      b, compare(b, wins, dtype, later, earlier), later, earlier);
  if (!isFloat(dtype))
    return best;
  return arith::SelectOp::create(b, test(b, FloatTest::UNO, later, 0), later,
                                 best);
}

Value AddOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return combine(b, Combiner::Sum, dtypeOf(*this), x[0], x[1]);
}
Value MulOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return combine(b, Combiner::Product, dtypeOf(*this), x[0], x[1]);
}
Value MaxOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return combine(b, Combiner::Max, dtypeOf(*this), x[0], x[1]);
}
Value MinOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return combine(b, Combiner::Min, dtypeOf(*this), x[0], x[1]);
}
Value SubOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byKind<arith::SubFOp, arith::SubIOp>(b, dtypeOf(*this), x[0], x[1]);
}
Value PowOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return math::PowFOp::create(b, x[0], x[1]);
}
Value AndOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::AndIOp::create(b, x[0], x[1]);
}
Value OrOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::OrIOp::create(b, x[0], x[1]);
}
Value XorOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::XOrIOp::create(b, x[0], x[1]);
}
Value NotOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return with<arith::XOrIOp>(b, x[0], -1);
}
Value CompareOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return compare(b, getPredicate(), dtypeOf(getLhs()), x[0], x[1]);
}
Value SelectOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::SelectOp::create(b, x[0], x[1], x[2]);
}

Value NegOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  if (isFloat(dtypeOf(*this)))
    return arith::NegFOp::create(b, x[0]);
  return with<arith::MulIOp>(b, x[0], -1);
}

Value AbsOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  if (isFloat(dtypeOf(*this)))
    return math::AbsFOp::create(b, x[0]);
  return isSignedInteger(dtypeOf(*this)) ? math::AbsIOp::create(b, x[0]) : x[0];
}

Value SignOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  Value zero = number(b, x[0].getType(), 0), result = x[0];
  for (auto [side, sign] : {std::pair(Predicate::GT, 1), {Predicate::LT, -1}})
    result = replaceIf(b, compare(b, side, dtypeOf(*this), x[0], zero), sign,
                       result);
  return result;
}

Value LogisticOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  Value one = number(b, x[0].getType(), 1);
  Value decay = math::ExpOp::create(b, arith::NegFOp::create(b, x[0]));
  return arith::DivFOp::create(b, one, arith::AddFOp::create(b, one, decay));
}

/// The divisor, or 1 where dividing would trap.
static Value safeDivisor(ScalarBuilder &b, DType dtype, ValueRange x) {
  Value traps = test(b, IntTest::eq, x[1], 0);
  if (isSignedInteger(dtype)) {
    Value isLowest =
        test(b, IntTest::eq, x[0], llvm::minIntN(byteWidth(dtype) * 8));
    traps = arith::OrIOp::create(
        b, traps,
        arith::AndIOp::create(b, isLowest, test(b, IntTest::eq, x[1], -1)));
  }
  return replaceIf(b, traps, 1, x[1]);
}

Value DivOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  DType dtype = dtypeOf(*this);
  Value quotient = byKind<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(
      b, dtype, x[0], isFloat(dtype) ? x[1] : safeDivisor(b, dtype, x));
  return isFloat(dtype)
             ? quotient
             : replaceIf(b, test(b, IntTest::eq, x[1], 0), -1, quotient);
}

Value RemOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  DType dtype = dtypeOf(*this);
  Value rest = byKind<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(
      b, dtype, x[0], isFloat(dtype) ? x[1] : safeDivisor(b, dtype, x));
  return isFloat(dtype) ? rest
                        : arith::SelectOp::create(
                              b, test(b, IntTest::eq, x[1], 0), x[0], rest);
}

/// Zero is chosen before the shift. For GPUs, LLVM 22 drops a choice after it,
/// and looks only at the low half of a 64-bit distance.
template <class Op>
static Value shiftOrZero(ScalarBuilder &b, ValueRange x, int64_t bits) {
  return Op::create(b, replaceIf(b, test(b, IntTest::uge, x[1], bits), 0, x[0]),
                    with<arith::AndIOp>(b, x[1], bits - 1));
}

Value ShlOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return shiftOrZero<arith::ShLIOp>(b, x, byteWidth(dtypeOf(*this)) * 8);
}

Value ShrOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  int64_t bits = byteWidth(dtypeOf(*this)) * 8;
  if (!isSignedInteger(dtypeOf(*this)))
    return shiftOrZero<arith::ShRUIOp>(b, x, bits);
  Value tooFar = test(b, IntTest::uge, x[1], bits);
  return arith::ShRSIOp::create(b, x[0], replaceIf(b, tooFar, bits - 1, x[1]));
}

Value ThreefryOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  auto word = [&](Value pair, int64_t shift) {
    return castTo<arith::TruncIOp>(b, with<arith::ShRUIOp>(b, pair, shift),
                                   b.getI32Type());
  };
  auto add = [&](Value p, Value q) -> Value {
    return arith::AddIOp::create(b, p, q);
  };
  std::array<Value, 3> keys = {word(x[0], 32), word(x[0], 0)};
  keys[2] = with<arith::XOrIOp>(b, arith::XOrIOp::create(b, keys[0], keys[1]),
                                0x1bd11bda);
  Value high = add(word(x[1], 32), keys[0]), low = add(word(x[1], 0), keys[1]);
  constexpr std::array Rotations = {13, 15, 26, 6, 17, 29, 16, 24};
  for (int round = 0; round < 20; ++round) {
    int by = Rotations[round % 8];
    high = add(high, low);
    low = arith::OrIOp::create(b, with<arith::ShLIOp>(b, low, by),
                               with<arith::ShRUIOp>(b, low, 32 - by));
    low = arith::XOrIOp::create(b, low, high);
    if (int injection = (round + 1) / 4; round % 4 == 3) {
      high = add(high, keys[injection % 3]);
      low = with<arith::AddIOp>(b, add(low, keys[(injection + 1) % 3]),
                                injection);
    }
  }
  auto widen = [&](Value half) {
    return castTo<arith::ExtUIOp>(b, half, b.getI64Type());
  };
  return arith::OrIOp::create(b, with<arith::ShLIOp>(b, widen(high), 32),
                              widen(low));
}

static Value saturate(ScalarBuilder &b, Value value, DType to) {
  int64_t bits = byteWidth(to) * 8;
  Type type = computeType(b.getContext(), to);
  bool isSigned = isSignedInteger(to);
  int64_t lowest = isSigned ? llvm::minIntN(bits) : 0;
  double end = std::ldexp(1, int(bits) - isSigned);
  // Out of range, the cast is poison that the selects discard.
  Value result = isSigned ? castTo<arith::FPToSIOp>(b, value, type)
                          : castTo<arith::FPToUIOp>(b, value, type);
  result = replaceIf(b, test(b, FloatTest::OLE, value, double(lowest)), lowest,
                     result);
  result = replaceIf(b, test(b, FloatTest::OGE, value, end), ~lowest, result);
  return replaceIf(b, test(b, FloatTest::UNO, value, 0), 0, result);
}

Value ConvertOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  DType from = dtypeOf(getOperand()), to = dtypeOf(*this);
  Type type = computeType(getContext(), to);
  if (to == DType::Bool)
    return compare(b, Predicate::NE, from, x[0], number(b, x[0].getType(), 0));
  if (isFloat(from) && isFloat(to))
    return to == DType::F64 ? castTo<arith::ExtFOp>(b, x[0], type)
                            : castTo<arith::TruncFOp>(b, x[0], type);
  if (isFloat(from))
    return saturate(b, x[0], to);
  if (isFloat(to))
    return isSignedInteger(from) ? castTo<arith::SIToFPOp>(b, x[0], type)
                                 : castTo<arith::UIToFPOp>(b, x[0], type);
  if (byteWidth(to) < byteWidth(from))
    return castTo<arith::TruncIOp>(b, x[0], type);
  return isSignedInteger(from) ? castTo<arith::ExtSIOp>(b, x[0], type)
                               : castTo<arith::ExtUIOp>(b, x[0], type);
}

Value BitcastOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  DType to = dtypeOf(*this);
  Value bits = toStorage(b, x[0], dtypeOf(getOperand()));
  return fromStorage(
      b, castTo<arith::BitcastOp>(b, bits, storageType(getContext(), to)), to);
}

} // namespace weft::ir
