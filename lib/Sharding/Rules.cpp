#include "weft/Sharding/Rules.h"

#include <algorithm>

namespace weft {

bool matchesPattern(std::string_view pattern, std::string_view path) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == path;
  if (!path.starts_with(pattern.substr(0, star)))
    return false;
  path.remove_prefix(star);
  // Each middle piece takes its earliest match, which leaves the most room.
  while (true) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos)
      return path.ends_with(pattern);
    size_t found = path.find(pattern.substr(0, star));
    if (found == std::string_view::npos)
      return false;
    path.remove_prefix(found + star);
  }
}

PartitionSpec applyRules(const std::vector<LogicalRule> &rules,
                         const std::vector<std::string> &names,
                         std::vector<const LogicalRule *> &applied) {
  PartitionSpec spec;
  spec.dims.resize(names.size());
  std::vector<bool> settled(names.size());
  std::vector<AxisName> used;
  for (const LogicalRule &rule : rules) {
    const std::vector<AxisName> &axes = rule.axes.names;
    for (size_t d = 0; d < names.size(); ++d) {
      if (settled[d] || names[d] != rule.name ||
          std::ranges::find_first_of(axes, used) != axes.end())
        continue;
      spec.dims[d] = rule.axes;
      settled[d] = true;
      used.insert(used.end(), axes.begin(), axes.end());
      applied.push_back(&rule);
    }
  }
  return spec;
}

} // namespace weft
