// Element types.

#ifndef WEFT_SUPPORT_DTYPE_H
#define WEFT_SUPPORT_DTYPE_H

#include "weft/Support/Float8.h"
#include "weft/Support/Half.h"

#include <array>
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
  F64,
  /// The 8-bit floats are for storage, and never promote.
  E4M3,
  E5M2
};

struct DTypeProperties {
  enum Kind : uint8_t { Bool, Signed, Unsigned, Float };

  std::string_view name;
  Kind kind;
  /// A bool takes one.
  int bytes;
  /// The bits of an integer's magnitude, or of a float's significand with its
  /// leading 1.
  int digits;
};

namespace detail {
/// In the order of DType, which files store and which otherwise means nothing.
inline constexpr auto DTypeTable =
    std::to_array<DTypeProperties>({{"bool", DTypeProperties::Bool, 1, 1},
                                    {"i8", DTypeProperties::Signed, 1, 7},
                                    {"i16", DTypeProperties::Signed, 2, 15},
                                    {"i32", DTypeProperties::Signed, 4, 31},
                                    {"i64", DTypeProperties::Signed, 8, 63},
                                    {"u8", DTypeProperties::Unsigned, 1, 8},
                                    {"u16", DTypeProperties::Unsigned, 2, 16},
                                    {"u32", DTypeProperties::Unsigned, 4, 32},
                                    {"u64", DTypeProperties::Unsigned, 8, 64},
                                    {"f16", DTypeProperties::Float, 2, 11},
                                    {"bf16", DTypeProperties::Float, 2, 8},
                                    {"f32", DTypeProperties::Float, 4, 24},
                                    {"f64", DTypeProperties::Float, 8, 53},
                                    {"f8_e4m3", DTypeProperties::Float, 1, 4},
                                    {"f8_e5m2", DTypeProperties::Float, 1, 3}});
} // namespace detail

/// False for a number that names no dtype, as a damaged file may hold.
constexpr bool isKnown(DType dtype) {
  return size_t(dtype) < detail::DTypeTable.size();
}
constexpr const DTypeProperties &propertiesOf(DType dtype) {
  return detail::DTypeTable[size_t(isKnown(dtype) ? dtype : DType::F64)];
}

/// Bytes per element.
constexpr int64_t byteWidth(DType dtype) { return propertiesOf(dtype).bytes; }

constexpr bool isFloat(DType dtype) {
  return propertiesOf(dtype).kind == DTypeProperties::Float;
}
constexpr bool isFloat8(DType dtype) {
  return isFloat(dtype) && byteWidth(dtype) == 1;
}
constexpr bool isSignedInteger(DType dtype) {
  return propertiesOf(dtype).kind == DTypeProperties::Signed;
}
constexpr bool isUnsignedInteger(DType dtype) {
  return propertiesOf(dtype).kind == DTypeProperties::Unsigned;
}
constexpr bool isInteger(DType dtype) {
  return isSignedInteger(dtype) || isUnsignedInteger(dtype);
}

/// The narrowest dtype of this kind that has at least so many digits.
constexpr std::optional<DType> narrowestDType(DTypeProperties::Kind kind,
                                              int digits) {
  std::optional<DType> best;
  for (uint8_t i = 0; isKnown(DType(i)); ++i)
    if (const DTypeProperties &own = propertiesOf(DType(i));
        own.kind == kind && own.digits >= digits &&
        (!best || own.bytes < byteWidth(*best)))
      best = DType(i);
  return best;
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
  case DType::E4M3:
    return fn(Float8E4M3());
  case DType::E5M2:
    return fn(Float8E5M2());
  case DType::F64:
    break;
  }
  return fn(double());
}

/// A C++ type that a tensor can be made from or read as.
template <class T>
concept Element =
    (std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double)) ||
    std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16> ||
    std::is_same_v<T, Float8E4M3> || std::is_same_v<T, Float8E5M2>;

template <Element T>
constexpr DType dtypeOf() {
  if constexpr (std::is_same_v<T, bool>)
    return DType::Bool;
  else if constexpr (std::is_same_v<T, Float16>)
    return DType::F16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return DType::BF16;
  else if constexpr (std::is_same_v<T, Float8E4M3>)
    return DType::E4M3;
  else if constexpr (std::is_same_v<T, Float8E5M2>)
    return DType::E5M2;
  else if constexpr (std::is_floating_point_v<T>)
    return sizeof(T) == sizeof(float) ? DType::F32 : DType::F64;
  else
    return *narrowestDType(std::is_signed_v<T> ? DTypeProperties::Signed
                                               : DTypeProperties::Unsigned,
                           8 * sizeof(T) - std::is_signed_v<T>);
}

/// The dtype in which sums of `dtype` are kept: f32 for the narrower floats.
constexpr DType accumulatorOf(DType dtype) {
  return isFloat(dtype) && byteWidth(dtype) < 4 ? DType::F32 : dtype;
}

/// "bool", "i32", "u8", "bf16" and so on.
std::string toString(DType dtype);
std::optional<DType> parseDType(std::string_view name);
std::ostream &operator<<(std::ostream &out, DType dtype);

} // namespace weft

#endif // WEFT_SUPPORT_DTYPE_H
