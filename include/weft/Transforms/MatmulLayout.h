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

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMULLAYOUT_H
