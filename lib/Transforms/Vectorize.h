// Replaces a weft.map with ops that have one more dimension.

#ifndef WEFT_TRANSFORMS_VECTORIZE_H
#define WEFT_TRANSFORMS_VECTORIZE_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

/// The body must hold no weft.grad or weft.map.
LogicalResult vectorize(MapOp op);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_VECTORIZE_H
