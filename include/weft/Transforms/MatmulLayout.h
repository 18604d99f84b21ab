// How a dot maps onto a strided, batched matmul.

#ifndef WEFT_TRANSFORMS_MATMULLAYOUT_H
#define WEFT_TRANSFORMS_MATMULLAYOUT_H

#include "weft/Dialect/Ops.h"
#include "weft/Executable/Step.h"

namespace weft::ir {

struct MatmulLayout {
  MatmulStep step;
  /// The dot's rhs is the matmul's lhs.
  bool swapped = false;
};

/// Nothing if the dot needs --weft-legalize-dots.
std::optional<MatmulLayout> asMatmul(DotOp dot);

/// Whether the lhs (0) or the rhs (1) lies with the depth outermost.
inline bool isDepthMajor(const MatmulStep &step, unsigned operand) {
  return operand == 0 ? step.lhs.column != 1 : step.rhs.column == 1;
}

/// Whether `op` repeats a value for each of `columns` down all the rows.
bool isColumnVector(BroadcastOp op, int64_t columns);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMULLAYOUT_H
