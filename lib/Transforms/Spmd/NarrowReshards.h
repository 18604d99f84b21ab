// Moves a cast to the side of a reshard on which fewer bytes travel.

#ifndef WEFT_TRANSFORMS_SPMD_NARROWRESHARDS_H
#define WEFT_TRANSFORMS_SPMD_NARROWRESHARDS_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

/// A float that is only moved before it is rounded is rounded first, and one
/// that was widened is widened afterward. Sums stay as they are, so no value
/// changes.
void narrowReshards(FuncOp function);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_SPMD_NARROWRESHARDS_H
