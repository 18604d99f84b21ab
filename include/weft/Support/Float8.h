// The 8-bit floats, as storage on the host. Arithmetic goes through float.

#ifndef WEFT_SUPPORT_FLOAT8_H
#define WEFT_SUPPORT_FLOAT8_H

#include <cstdint>

namespace weft {

/// Conversion rounds to nearest, ties to even. It does not saturate.
template <int MantissaBits>
struct Float8 {
  uint8_t bits = 0;

  constexpr Float8() = default;
  explicit Float8(float value);
  operator float() const;
};

/// Reaches 448. It has no infinities, so a larger number becomes a NaN.
using Float8E4M3 = Float8<3>;
/// The upper half of an f16. It reaches 57,344.
using Float8E5M2 = Float8<2>;

extern template struct Float8<2>;
extern template struct Float8<3>;

} // namespace weft

#endif // WEFT_SUPPORT_FLOAT8_H
