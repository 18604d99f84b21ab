// What attention can do itself, which the pass that forms weft.fused_attention,
// its verifier and the code generator must agree on.
//
// Any tensor here counts as a matrix with one row for each token of the batch,
// whatever its shape. So q of [2, 16, 4, 8] takes 32 columns, and this is the
// run from column 32 of a matrix whose pitch is 96:
//
//   %all = weft.reshape %m : tensor<2x16x96xf32> -> tensor<2x16x3x4x8xf32>
//   %one = weft.slice %all start [0, 0, 1, 0, 0] ... -> tensor<2x16x1x4x8xf32>
//   %k = weft.reshape %one : tensor<2x16x1x4x8xf32> -> tensor<2x16x4x8xf32>

#ifndef WEFT_DIALECT_FUSEDATTENTION_H
#define WEFT_DIALECT_FUSEDATTENTION_H

#include "weft/Dialect/Ops.h"

#include <array>

namespace weft::ir {

/// Whether it is a weft.attention or its gradient, and no size is 0. The
/// functions below need that.
bool isNonEmptyAttention(Operation *op);

/// Where a tensor of [batch, tokens, heads, size] lies in another.
struct ColumnRun {
  Value whole;
  /// In elements. The pitch is 0 if the tensor is all of `whole`.
  int64_t first = 0, pitch = 0;
};

/// For q, k and v, or for their gradients.
using ColumnRuns = std::array<ColumnRun, 3>;

/// Follows `tensor` back through reshapes, and slices that take a run of
/// columns.
ColumnRun sourceOf(Value tensor);

/// Where the op's gradients lie in `joined`, if that is two or three of them
/// side by side and nothing else: a concatenation, or a sum of zero-padded
/// terms, perhaps widened. One that it lacks is its own whole.
std::optional<ColumnRuns> partsOf(Value joined, AttentionGradOp op);

/// `out`, in any shape, if the op's delta is the row sums of `d_out * out`.
/// Otherwise null.
Value summedOutputOf(AttentionGradOp op);

/// How a step of attention reads its inputs and writes its results.
struct AttentionLayout {
  /// Each tensor is in a buffer of its own.
  explicit AttentionLayout(Operation *attention);
  /// Says what is wrong with a body that no step can do.
  static absl::StatusOr<AttentionLayout> of(FusedAttentionOp op);

  /// The values that the step's buffers hold, in the order of AttentionSlots.
  Values inputs() const;
  Values results() const;
  /// Whether the step computes this operand of `attention` from `out`.
  bool isSummed(mlir::OpOperand &operand) const;

  /// A weft.attention or weft.attention_grad.
  Operation *attention;
  ColumnRuns operands, gradients;
  /// If not null, an input in the place of delta.
  Value out;
};

} // namespace weft::ir

#endif // WEFT_DIALECT_FUSEDATTENTION_H
