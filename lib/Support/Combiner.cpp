#include "weft/Support/Combiner.h"

#include <algorithm>
#include <array>

namespace weft {

static constexpr std::array<std::string_view, 5> Names = {
    "sum", "product", "min", "max", "replace"};

std::string toString(Combiner combiner) {
  return std::string(Names[size_t(combiner)]);
}

std::optional<Combiner> parseCombiner(std::string_view name) {
  const auto *found = std::ranges::find(Names, name);
  if (found == Names.end())
    return std::nullopt;
  return Combiner(found - Names.begin());
}

} // namespace weft
