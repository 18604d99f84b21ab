// Rules that give shardings to many tensors at once.

#ifndef WEFT_SHARDING_RULES_H
#define WEFT_SHARDING_RULES_H

#include "weft/Sharding/PartitionSpec.h"

#include <source_location>
#include <string_view>

namespace weft {

/// Shards the tensors whose path matches: `{"*.up", {none, "tensor"}}`.
struct PathRule {
  std::string pattern;
  PartitionSpec spec;
  std::source_location location;

  PathRule(std::string pattern, PartitionSpec spec,
           std::source_location location = std::source_location::current())
      : pattern(std::move(pattern)), spec(std::move(spec)), location(location) {
  }
};

/// Shards the dimensions that carry a logical name: `{"mlp", "tensor"}`.
struct LogicalRule {
  std::string name;
  AxisNames axes;
  std::source_location location;
  /// Whether it serves many models, so that one may lack the name without a
  /// warning.
  bool isOptional = false;

  LogicalRule(std::string name, AxisNames axes,
              std::source_location location = std::source_location::current())
      : name(std::move(name)), axes(std::move(axes)), location(location) {}
};

/// Whether `pattern` matches all of `path`. A `*` stands for any text, dots
/// included.
bool matchesPattern(std::string_view pattern, std::string_view path);

/// The sharding of a tensor whose dimensions are called `names`. Rules are
/// taken in order, and one is passed over if its dimension or one of its axes
/// is taken. `applied` receives the rules that were used.
PartitionSpec applyRules(const std::vector<LogicalRule> &rules,
                         const std::vector<std::string> &names,
                         std::vector<const LogicalRule *> &applied);

} // namespace weft

#endif // WEFT_SHARDING_RULES_H
