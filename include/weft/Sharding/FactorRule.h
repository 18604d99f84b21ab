// How the dimensions of an op's tensors correspond.
//
// A rule is an einsum signature with sizes. A matmul is
//
//   [i, k], [k, j] -> [i, j]        k is a reduction
//
// and a dimension may hold several factors, major first, as in the reshape
//
//   [ij, k] -> [i, jk]              12 x 10 to 4 x 30: i = 4, j = 3, k = 10
//
// Give each factor some mesh axes, and every device can run the op on its own
// shards. Propagation, resharding and partitioning all rest on that.

#ifndef WEFT_SHARDING_FACTORRULE_H
#define WEFT_SHARDING_FACTORRULE_H

#include "weft/Sharding/Sharding.h"

namespace weft {

struct FactorRule {
  enum class Kind : uint8_t {
    /// Splitting it needs no communication.
    Parallel,
    /// Splitting it leaves the results that lack it partial.
    Reduction,
    /// Elements move along it, so splitting it makes neighbours exchange some.
    /// Its size is the largest that it has in any tensor.
    Shifted,
    /// It cannot be split.
    Whole
  };
  struct Factor {
    int64_t size;
    Kind kind;
  };
  /// Positions in `factors`. A dimension with none is never split.
  using Dim = absl::InlinedVector<int, 2>;
  using Dims = std::vector<Dim>;

  std::vector<Factor> factors;
  std::vector<Dims> operands, results;
  Combiner combiner = Combiner::Sum;
  /// Whether padding with the combiner's identity adds nothing to a reduction.
  /// If not, a Reduction factor is only split evenly.
  bool allowsPadding = true;

  /// Adds a factor, and returns a dimension made of it alone.
  Dim add(int64_t size, Kind kind = Kind::Parallel);
  /// Adds a parallel factor for each dimension of `shape`.
  Dims addAll(const Shape &shape);

  /// Operands and one result, all of the same shape.
  static FactorRule elementwise(const Shape &shape, int operandCount);
  /// Splits a reshape only in ways that move nothing.
  static FactorRule reshape(const Shape &from, const Shape &to);
  /// Splits the major dimension of each run of dimensions that a reshape
  /// regroups, however unevenly. It has one factor for each run.
  static FactorRule regroup(const Shape &from, const Shape &to);
};

/// The axes of each factor of a rule.
using FactorAxes = std::vector<Axes>;

/// How a tensor is sharded now, and what it would take to change that.
struct Preference {
  Sharding sharding;
  /// The size of the whole tensor.
  int64_t bytes = 0;
  /// Bit d is set if dimension d runs over the examples of a batch.
  uint32_t batchDims = 0;
};

/// Chooses how an op runs, given a preference for each operand and then each
/// result. Where they disagree, batch dimensions keep their axes, and then the
/// choice that leaves the most bytes where they are wins. Partial axes are
/// ignored.
///
/// The choice can always be run locally: no axis serves two factors, Whole
/// factors get none, a factor is split only if those before it in each
/// dimension are fully split, and only a factor that shares no dimension with
/// another is split unevenly. A Shifted factor is split only if an operand is.
///
/// With `rescue`, axes that a large operand has where the op cannot be split
/// move to another of its dimensions.
FactorAxes chooseFactorAxes(const FactorRule &rule,
                            absl::Span<const Preference> tensors,
                            bool rescue = true);

/// The sharding that an operand must have for the op to run with `axes`.
Sharding operandSharding(const FactorRule &rule, int operand,
                         const FactorAxes &axes);
/// The sharding, perhaps partial, that a result then has.
Sharding resultSharding(const FactorRule &rule, int result,
                        const FactorAxes &axes);

} // namespace weft

#endif // WEFT_SHARDING_FACTORRULE_H
