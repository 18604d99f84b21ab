#include "weft/Support/Half.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace weft {

Float16::Float16(float value) {
  bits = std::signbit(value) ? 0x8000 : 0;
  float magnitude = std::fabs(value);
  if (std::isnan(value)) {
    bits |= 0x7e00;
  } else if (magnitude >= 65520.0f) {
    bits |= 0x7c00;
  } else if (magnitude != 0) {
    // Count in units of the last place. A carry out of the mantissa lands in
    // the exponent, as it should.
    int exponent = std::max(std::ilogb(magnitude), -14);
    auto units = int(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
    bits |= ((exponent + 14) << 10) + units;
  }
}

Float16::operator float() const {
  int exponent = bits >> 10 & 0x1f;
  int mantissa = bits & 0x3ff;
  float magnitude = std::ldexp(float(exponent ? mantissa + 0x400 : mantissa),
                               std::max(exponent, 1) - 25);
  if (exponent == 0x1f)
    magnitude = mantissa ? std::numeric_limits<float>::quiet_NaN()
                         : std::numeric_limits<float>::infinity();
  return bits & 0x8000 ? -magnitude : magnitude;
}

} // namespace weft
