// The ops whose results are the memory of their operands.

#ifndef WEFT_TRANSFORMS_VIEWS_H
#define WEFT_TRANSFORMS_VIEWS_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

/// Whether `op` is a cast that --weft-attach-prologues has left to its matmuls.
bool isPrologue(Operation *op);

/// Whether each result is the memory of the operand with its number.
inline bool isView(Operation *op) {
  return op->hasTrait<trait::ViewLike>() || isPrologue(op);
}

/// The value whose memory `value` is a view of.
inline Value baseOf(Value value) {
  while (value.getDefiningOp() && isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(
        cast<mlir::OpResult>(value).getResultNumber());
  return value;
}

/// The same elements, before any reshapes.
inline Value beforeReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getOperand();
  return value;
}

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_VIEWS_H
