#include "weft/Support/DType.h"

#include <algorithm>
#include <ostream>

namespace weft {

std::string toString(DType dtype) {
  return std::string(propertiesOf(dtype).name);
}

std::optional<DType> parseDType(std::string_view name) {
  const auto &table = detail::DTypeTable;
  const auto *found = std::ranges::find(table, name, &DTypeProperties::name);
  if (found == table.end())
    return std::nullopt;
  return DType(found - table.begin());
}

std::ostream &operator<<(std::ostream &out, DType dtype) {
  return out << toString(dtype);
}

} // namespace weft
