// Follows all that comes from a matmul, to see whether it is attention.

#ifndef WEFT_TRANSFORMS_ATTENTION_SOFTMAXREGION_H
#define WEFT_TRANSFORMS_ATTENTION_SOFTMAXREGION_H

#include "Visibility.h"

namespace weft::ir::spelled {

struct Bias {
  View view;
  double factor = 1;
};

/// Where the program takes `factor` times one of the two ops' results.
struct Use {
  enum Kind : uint8_t { Out, DQ, DK, DV, DScores };

  Kind kind;
  /// For DScores its operand is to be replaced, and otherwise its op's result.
  mlir::OpOperand *operand;
  /// Of what is replaced.
  Digits digits;
  double factor = 1;
  /// Whether a query that sees no key adds nothing to it.
  bool isMasked = false;
};

struct Attention {
  explicit Attention(const Sizes &sizes) : sizes(sizes), visibility(sizes) {}

  Sizes sizes;
  DType dtype = DType::F32;
  /// `dOut` is null if there is no gradient.
  View q, k, v, dOut;
  double scale = 1;
  SmallVector<Bias> biases;
  Visibility visibility;
  /// What a query that sees no key gives each of them: equal shares, or NaN.
  double blindWeight = 0;
  /// In the order of their block.
  SmallVector<Use> uses;
  /// Empty if the ops can take the place of the whole region.
  std::string obstacle;
};

/// Nothing if `exp` is no part of a softmax over the keys of `scores`, which
/// are its operand `keySide`.
std::optional<Attention> analyze(DotOp scores, unsigned keySide, ExpOp exp);

} // namespace weft::ir::spelled

#endif // WEFT_TRANSFORMS_ATTENTION_SOFTMAXREGION_H
