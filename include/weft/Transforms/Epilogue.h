// The fusions that a matmul's kernel can do as it reads its operands, or before
// it stores its product.

#ifndef WEFT_TRANSFORMS_EPILOGUE_H
#define WEFT_TRANSFORMS_EPILOGUE_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

/// Each value in the fusion has an element for each of the product's, for each
/// of its columns, or just one, and finds it by row-major position.
struct Epilogue {
  DotOp dot;
  FusionOp fusion;
  /// Which of the fusion's operands the product is.
  unsigned product;
};

/// With the last dot among its operands, if that can be.
std::optional<Epilogue> asEpilogue(FusionOp fusion);
/// The same, if --weft-attach-epilogues has attached `op` to that dot.
std::optional<Epilogue> attachedEpilogue(Operation *op);

/// Whether `op` is a cast that --weft-attach-prologues has left to its matmuls.
bool isPrologue(Operation *op);
/// Whether each result is the memory of the operand with its number.
inline bool isView(Operation *op) {
  return isa<ReshapeOp, BarrierOp>(op) || isPrologue(op);
}
/// The value whose memory `value` is a view of.
inline Value baseOf(Value value) {
  while (value.getDefiningOp() && isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(
        cast<mlir::OpResult>(value).getResultNumber());
  return value;
}

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_EPILOGUE_H
