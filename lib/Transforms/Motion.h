// Reorders the ops of a block, past matmuls but never moving one.

#ifndef WEFT_TRANSFORMS_MOTION_H
#define WEFT_TRANSFORMS_MOTION_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

bool isCollective(Operation *op);
/// Whether it takes long enough for a collective to hide behind.
bool isHeavy(Operation *op);

/// Moves `op` up to just before `point`, with what it needs. Does nothing, and
/// returns false, if that is `point`, a collective or a heavy op.
bool hoist(Operation *op, Operation *point);

/// Moves what depends on `ops`, which are in order, down behind `point`. Does
/// nothing, and returns false, if that is `point` or a heavy op.
bool delayUsers(ArrayRef<Operation *> ops, Operation *point);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MOTION_H
