// Replaces weft.grad and weft.map by plain ops.

#ifndef WEFT_TRANSFORMS_AUTODIFF_EXPANDTRANSFORMS_H
#define WEFT_TRANSFORMS_AUTODIFF_EXPANDTRANSFORMS_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

/// Goes innermost first and in program order, so that one which transforms
/// another sees plain ops.
LogicalResult expandTransforms(mlir::Block &block);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_AUTODIFF_EXPANDTRANSFORMS_H
