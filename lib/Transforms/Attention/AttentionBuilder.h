// Puts weft.attention and its gradient in the place of plain ops.

#ifndef WEFT_TRANSFORMS_ATTENTION_ATTENTIONBUILDER_H
#define WEFT_TRANSFORMS_ATTENTION_ATTENTIONBUILDER_H

#include "SoftmaxRegion.h"

namespace weft::ir::spelled {

/// `found` must have no obstacle. The plain ops are left unused.
void replace(const Attention &found);

} // namespace weft::ir::spelled

#endif // WEFT_TRANSFORMS_ATTENTION_ATTENTIONBUILDER_H
