#include "weft/Support/DType.h"

#include <algorithm>
#include <array>
#include <ostream>

namespace weft {

static constexpr std::array<std::string_view, 13> Names = {
    "bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
    "u32",  "u64", "f16", "bf16", "f32", "f64"};

std::string toString(DType dtype) { return std::string(Names[size_t(dtype)]); }

std::optional<DType> parseDType(std::string_view name) {
  const auto *found = std::ranges::find(Names, name);
  if (found == Names.end())
    return std::nullopt;
  return DType(found - Names.begin());
}

std::ostream &operator<<(std::ostream &out, DType dtype) {
  return out << toString(dtype);
}

} // namespace weft
