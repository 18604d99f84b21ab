// A fusion whose rows a GPU holds in registers, so that it loads each element
// once, however many reductions follow one another. The passes and the code
// generator must agree on which fusions those are.
//
// Such a kernel also reduces columns on the way: a block of threads takes
// consecutive rows, and leaves a partial result for each column. This is the
// gradient of a norm's bias, for blocks of 64 of its 16384 rows:
//
//   %blocks = weft.reshape %dy : tensor<16x1024x768xf32> ->
//   tensor<256x64x768xf32> %partial = weft.reduce sum %blocks dims [1]
//
// Rows that do not fill the last block are padded before the reshape.

#ifndef WEFT_DIALECT_ROWPLAN_H
#define WEFT_DIALECT_ROWPLAN_H

#include "weft/Dialect/Builder.h"

namespace weft::ir {

class RowPlan {
public:
  /// Longer rows would not fit in the registers of one block.
  static constexpr int64_t MaxColumns = 8192;

  struct ColumnSum {
    /// Its result has a row for each block. It may have any combiner.
    ReduceOp op;
    /// The terms have the plan's shape.
    Value terms;
  };

  /// Nothing unless the fusion reduces rows, and all that it does fits those.
  static std::optional<RowPlan> of(FusionOp fusion);

  /// Builds the op of a ColumnSum over the first `rowRank` dimensions.
  static Expr reduceBlocks(Expr terms, Combiner combiner, int rowRank,
                           int64_t rowsPerBlock);

  int64_t rows() const { return rowShape().elements(); }
  int64_t columns() const { return shape.elements() / rows(); }
  Shape rowShape() const { return {shape.begin(), shape.begin() + rowRank}; }
  /// Whether a result may be stored in an operand's buffer.
  bool canOverwrite(Value input, Value root) const;

  /// The first `rowRank` dimensions count the rows, and the others the columns.
  Shape shape;
  int rowRank = 0;
  /// The results by kind, each in order. A row result has one element for each
  /// row, and a full one has the plan's shape.
  SmallVector<ReduceOp> rowReductions;
  Values rowResults, fullResults;
  SmallVector<ColumnSum> columnSums;
  /// 0 if there are no column sums.
  int64_t rowsPerBlock = 0;
  /// The arguments of which an element goes only into the same one of others.
  Values fullInputs;

private:
  bool addRoot(Value root);
  bool addColumnSum(ReduceOp op);
  bool followReads(FusionOp fusion);
};

/// The number of dimensions before the reduced ones, if those are the last.
std::optional<int> rowRankOf(ReduceOp op);

} // namespace weft::ir

#endif // WEFT_DIALECT_ROWPLAN_H
