#include "weft/Trace/Random.h"

#include "Tracer.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Reductions.h"

#include <cmath>
#include <numbers>

namespace weft {

using namespace detail;
using llvm::ArrayRef;

static absl::Status checkKey(const Tensor &key) {
  if (key.type() == TensorType{DType::U64, {}})
    return absl::OkStatus();
  return invalidArgument("expected a key, which is a u64 scalar, but found ",
                         toString(key.type()),
                         "\nhelp: make one with randomKey");
}

Tensor randomKey(uint64_t seed) { return Tensor::scalar(seed); }

Tensor foldIn(const Tensor &key, const Operand &data) {
  const auto *given = std::get_if<Tensor>(&data.value);
  Tensor number =
      given ? *given
            : full({}, data,
                   std::holds_alternative<uint64_t>(data.value) ? DType::U64
                                                                : DType::I64);
  return traceOp("foldIn", {key, number}, data.site,
                 [&](Builder &, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                   WEFT_RETURN_IF_ERROR(checkKey(key));
                   if (!isInteger(number.dtype()) || number.rank() != 0)
                     return invalidArgument(
                         "expected an integer scalar, but found ",
                         toString(number.type()));
                   // Complemented, these counters are far from the positions
                   // that draws use.
                   return in[0].apply<ir::ThreefryOp>(
                       in[1].to(DType::U64).apply<ir::NotOp>());
                 });
}

std::vector<Tensor> splitKey(const Tensor &key, int count, Site site) {
  std::vector<Tensor> keys;
  keys.reserve(std::max(count, 0));
  for (int i = 0; i < count; ++i)
    keys.push_back(foldIn(key, {i, site}));
  return keys;
}

Tensor randomBits(const Tensor &key, const Shape &shape, Site site) {
  return traceOp("random", key, site,
                 [&](Builder &b, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                   WEFT_RETURN_IF_ERROR(checkKey(key));
                   WEFT_RETURN_IF_ERROR(shape.validate());
                   Expr counter = b.linearIndex(shape).to(DType::U64);
                   return in[0].broadcast(shape).apply<ir::ThreefryOp>(counter);
                 });
}

/// The top bits, as many as `dtype` holds exactly, as a fraction of 1.
static Tensor toFraction(const Tensor &bits, DType dtype) {
  if (!isFloat(dtype))
    return Tensor::invalid("random: expected a float dtype, but found " +
                           toString(dtype));
  if (isFloat8(dtype))
    return Tensor::invalid("random: cannot draw " + toString(dtype) +
                           "\nhelp: draw a wider float, and cast it");
  int digits = propertiesOf(dtype).digits;
  return shiftRight(bits, 64 - digits)
             .astype(digits < 32 ? DType::I32 : DType::I64)
             .astype(dtype) *
         std::ldexp(1, -digits);
}

Tensor randomUniform(const Tensor &key, const Shape &shape, DType dtype,
                     Site site) {
  AttributeTo caller(site);
  return toFraction(randomBits(key, shape), dtype);
}

/// The Box-Muller transform of the two halves of the bits.
Tensor randomNormal(const Tensor &key, const Shape &shape, DType dtype,
                    Site site) {
  AttributeTo caller(site);
  Tensor bits = randomBits(key, shape);
  Tensor radius = sqrt(-2 * log(1 - toFraction(bits, accumulatorOf(dtype))));
  Tensor angle = 2 * std::numbers::pi *
                 toFraction(shiftLeft(bits, 32), accumulatorOf(dtype));
  return (radius * cos(angle)).astype(dtype);
}

Tensor randomInt(const Tensor &key, const Shape &shape, int32_t low,
                 int32_t high, Site site) {
  AttributeTo caller(site);
  if (low >= high)
    return Tensor::invalid(
        absl::StrCat("randomInt: [", low, ", ", high, ") is empty"));
  return ((randomBits(key, shape) % (int64_t(high) - low)).astype(DType::I64) +
          low)
      .astype(DType::I32);
}

Tensor randomBernoulli(const Tensor &key, const Shape &shape,
                       const Operand &probability) {
  AttributeTo caller(probability.site);
  return randomUniform(key, shape) < probability;
}

/// The largest logit wins once each has Gumbel noise.
Tensor randomCategorical(const Tensor &key, const Tensor &logits, Site site) {
  AttributeTo caller(site);
  Tensor uniform = maximum(randomUniform(key, logits.shape()),
                           std::numeric_limits<float>::min());
  return argmax(logits - log(-log(uniform)));
}

} // namespace weft
