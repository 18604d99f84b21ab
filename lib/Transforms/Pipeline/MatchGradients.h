// Finds the forward op that each op of an imported gradient belongs to.

#ifndef WEFT_TRANSFORMS_PIPELINE_MATCHGRADIENTS_H
#define WEFT_TRANSFORMS_PIPELINE_MATCHGRADIENTS_H

#include "weft/Dialect/Provenance.h"

namespace weft::ir {

/// The block's ops are numbered in order. Gives each backward one the number of
/// its forward op, as autodiff would have. A wrong match costs only speed.
void matchGradients(mlir::Block &block);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PIPELINE_MATCHGRADIENTS_H
