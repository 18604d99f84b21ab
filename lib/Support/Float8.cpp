#include "weft/Support/Float8.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace weft {

template <int MantissaBits>
constexpr bool HasInfinity = MantissaBits == 2;
/// That of the smallest normal number.
template <int MantissaBits>
constexpr int LeastExponent = 2 - (1 << (6 - MantissaBits));
/// The bits that follow those of the largest number.
template <int MantissaBits>
constexpr int Overflow = HasInfinity<MantissaBits> ? 0x7c : 0x7f;

template <int MantissaBits>
Float8<MantissaBits>::Float8(float value) {
  constexpr int Least = LeastExponent<MantissaBits>;
  bits = std::signbit(value) ? 0x80 : 0;
  float magnitude = std::min(std::fabs(value), 0x1p20F);
  if (std::isnan(value)) {
    bits |= HasInfinity<MantissaBits> ? 0x7e : 0x7f;
  } else if (magnitude != 0) {
    // Count in units of the last place. A carry out of the mantissa lands in
    // the exponent, as it should.
    int exponent = std::max(std::ilogb(magnitude), Least);
    auto units =
        int(std::nearbyint(std::ldexp(magnitude, MantissaBits - exponent)));
    bits |= std::min(((exponent - Least) << MantissaBits) + units,
                     Overflow<MantissaBits>);
  }
}

template <int MantissaBits>
Float8<MantissaBits>::operator float() const {
  constexpr int One = 1 << MantissaBits;
  int size = bits & 0x7f, exponent = size / One, mantissa = size % One;
  float magnitude = std::ldexp(float(exponent ? mantissa + One : mantissa),
                               std::max(exponent - 1, 0) +
                                   LeastExponent<MantissaBits> - MantissaBits);
  if (size >= Overflow<MantissaBits>)
    magnitude = mantissa ? std::numeric_limits<float>::quiet_NaN()
                         : std::numeric_limits<float>::infinity();
  return bits & 0x80 ? -magnitude : magnitude;
}

template struct Float8<2>;
template struct Float8<3>;

} // namespace weft
