// Takes attention's masks apart, into the forms that its kernels can skip work
// for, and the rest.

#ifndef WEFT_TRANSFORMS_ATTENTION_VISIBILITY_H
#define WEFT_TRANSFORMS_ATTENTION_VISIBILITY_H

#include "Digits.h"

namespace weft::ir::spelled {

/// A score this low counts as hidden.
inline constexpr double HiddenScore = -1e4;

/// It holds where the view's being nonzero is `truth`.
struct Condition {
  View view;
  bool truth = true;

  bool operator==(const Condition &) const = default;
};

/// A query sees a key if all of these allow it.
class Visibility {
public:
  explicit Visibility(const Sizes &sizes)
      : least(1 - sizes[Index::Key]), most(sizes[Index::Query] - 1),
        sizes(sizes) {}

  void require(const Condition &condition) { require(condition, 16); }
  /// Takes the place of a term of the scores that only hides what is outside a
  /// band, as a causal one does. Returns false for any other.
  bool absorb(const View &term, double factor);

  /// Whether some query may see no key.
  bool mayHideAll() const;

  /// The band: bounds on the query's index less the key's.
  int64_t least, most;
  /// Integers for the queries and for the keys, which must be equal.
  std::optional<std::pair<View, View>> segments;
  SmallVector<Condition> others;

private:
  void require(Condition condition, int reach);
  bool takeApart(const Condition &condition, int reach);
  bool takeComparison(const Condition &condition, int reach);
  bool takeTable(const Condition &condition);
  bool takeIfBand(const Condition &condition, int reach);

  Sizes sizes;
};

} // namespace weft::ir::spelled

#endif // WEFT_TRANSFORMS_ATTENTION_VISIBILITY_H
