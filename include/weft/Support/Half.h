// The 16-bit floats, as storage on the host. Arithmetic goes through float.

#ifndef WEFT_SUPPORT_HALF_H
#define WEFT_SUPPORT_HALF_H

#include <bit>
#include <cstdint>

namespace weft {

/// The upper half of a float. Conversion rounds to nearest, ties to even.
struct BFloat16 {
  uint16_t bits = 0;

  constexpr BFloat16() = default;
  constexpr explicit BFloat16(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    bool isNan = (wide & 0x7fffffff) > 0x7f800000;
    wide = isNan ? wide | 0x400000 : wide + 0x7fff + (wide >> 16 & 1);
    bits = uint16_t(wide >> 16);
  }
  constexpr operator float() const {
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }
};

/// IEEE binary16. Conversion rounds to nearest, ties to even.
struct Float16 {
  uint16_t bits = 0;

  constexpr Float16() = default;
  explicit Float16(float value);
  operator float() const;
};

} // namespace weft

#endif // WEFT_SUPPORT_HALF_H
