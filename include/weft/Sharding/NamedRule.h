// A factor rule as text, with a word for each dimension:
//
//   b s d, d -> b s d
//
// Dimensions with one word have one size, and can be split together. "..." is
// any number of leading dimensions, the rows. "_" is a dimension of any size,
// which is never split. vmap puts "#0", "#1" and so on in front.
//
// In a library op, "~h" is a dimension that elements move along, such as an
// image's height. Its size may differ from tensor to tensor.

#ifndef WEFT_SHARDING_NAMEDRULE_H
#define WEFT_SHARDING_NAMEDRULE_H

#include "weft/Sharding/FactorRule.h"

#include <map>

namespace weft {

/// A rule that has been given shapes. All its factors are Whole.
struct BoundRule {
  FactorRule rule;
  /// The word of each factor.
  std::vector<std::string> words;

  /// The size of each word that a kernel can name. "rows" stands for the rows
  /// and the dimensions of vmap together.
  std::map<std::string, int64_t> sizes() const;
};

struct NamedRule {
  using Words = std::vector<std::string>;
  static constexpr std::string_view Rows = "...", Anonymous = "_";

  static absl::StatusOr<NamedRule> parse(std::string_view text);
  std::string str() const;

  static bool isMapped(const std::string &word) { return word[0] == '#'; }
  static bool isShifted(const std::string &word) { return word[0] == '~'; }
  /// How many vmaps it has been through.
  int mapCount() const;
  /// Whether a kernel can take the dimensions of vmap for more rows.
  bool mapsOnlyRows() const;

  /// With no `resultShapes`, only the operands are bound.
  absl::StatusOr<BoundRule> bind(absl::Span<const Shape> operandShapes,
                                 absl::Span<const Shape> resultShapes) const;

  std::vector<Words> operands, results;
};

/// Whether `name` can name a variable in C.
bool isIdentifier(std::string_view name);

} // namespace weft

#endif // WEFT_SHARDING_NAMEDRULE_H
