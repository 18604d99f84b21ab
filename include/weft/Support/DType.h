// Element types.

#ifndef WEFT_SUPPORT_DTYPE_H
#define WEFT_SUPPORT_DTYPE_H

#include "weft/Support/Half.h"

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace weft {

enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64
};

constexpr bool isFloat(DType dtype) { return dtype >= DType::F16; }
constexpr bool isSignedInteger(DType dtype) {
  return dtype >= DType::I8 && dtype <= DType::I64;
}
constexpr bool isUnsignedInteger(DType dtype) {
  return dtype >= DType::U8 && dtype <= DType::U64;
}
constexpr bool isInteger(DType dtype) {
  return isSignedInteger(dtype) || isUnsignedInteger(dtype);
}

/// Calls `fn` with a zero of the C++ type that stores `dtype`.
template <class Fn>
constexpr decltype(auto) dispatch(DType dtype, Fn &&fn) {
  switch (dtype) {
  case DType::Bool:
    return fn(bool());
  case DType::I8:
    return fn(int8_t());
  case DType::I16:
    return fn(int16_t());
  case DType::I32:
    return fn(int32_t());
  case DType::I64:
    return fn(int64_t());
  case DType::U8:
    return fn(uint8_t());
  case DType::U16:
    return fn(uint16_t());
  case DType::U32:
    return fn(uint32_t());
  case DType::U64:
    return fn(uint64_t());
  case DType::F16:
    return fn(Float16());
  case DType::BF16:
    return fn(BFloat16());
  case DType::F32:
    return fn(float());
  case DType::F64:
    break;
  }
  return fn(double());
}

/// A C++ type that a tensor can be made from or read as.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double)) ||
                  std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <Element T>
constexpr DType dtypeOf() {
  if constexpr (std::is_same_v<T, bool>)
    return DType::Bool;
  else if constexpr (std::is_same_v<T, Float16>)
    return DType::F16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return DType::BF16;
  else if constexpr (std::is_floating_point_v<T>)
    return sizeof(T) == sizeof(float) ? DType::F32 : DType::F64;
  else
    return DType(int(std::is_signed_v<T> ? DType::I8 : DType::U8) +
                 std::countr_zero(sizeof(T)));
}

/// Bytes per element; a bool takes one.
constexpr int64_t byteWidth(DType dtype) {
  return dispatch(dtype, [](auto zero) { return int64_t(sizeof(zero)); });
}

/// The dtype in which sums of `dtype` are kept: f32 for the 16-bit floats.
constexpr DType accumulatorOf(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

/// "bool", "i32", "u8", "bf16" and so on.
std::string toString(DType dtype);
std::optional<DType> parseDType(std::string_view name);
std::ostream &operator<<(std::ostream &out, DType dtype);

} // namespace weft

#endif // WEFT_SUPPORT_DTYPE_H
