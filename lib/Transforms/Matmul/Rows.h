// Follows the rows of a tensor through an op. Rows may run over several
// dimensions, as tokens do over a batch and its sequence.

#ifndef WEFT_TRANSFORMS_MATMUL_ROWS_H
#define WEFT_TRANSFORMS_MATMUL_ROWS_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

/// Neighbouring dimensions, of which the first and last are longer than 1.
struct RowDims {
  int64_t first = 0, count = 0;

  /// The first dimensions of `shape`, if some of them hold just `rows` rows.
  static std::optional<RowDims> leading(const Shape &shape, int64_t rows);

  explicit operator bool() const { return count > 0; }
  bool operator==(const RowDims &) const = default;

  /// Puts `rows` rows in the first of the dimensions. The rank stays, so an
  /// op's attributes still fit.
  Shape resize(const Shape &shape, int64_t rows) const;
};

/// How an op runs on some of the rows.
struct RowRule {
  /// An operand without rows is needed whole.
  SmallVector<RowDims, 3> operands;
  RowDims result;
  /// If the result has no rows, this makes it from those of the parts.
  Combiner combiner = Combiner::Sum;
};

/// Whether followRows has rules for ops of this kind.
bool mayRunByRows(Operation *op);

/// Nothing if the op mixes the `rows` of `known`, its result or an operand.
std::optional<RowRule> followRows(Operation *op, Value known, RowDims rows);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMUL_ROWS_H
