// Where in the traced program an op comes from. The ordinal is a part of its
// location, so it passes to whatever is made of the op, gradients included.

#ifndef WEFT_TRANSFORMS_ORDINALS_H
#define WEFT_TRANSFORMS_ORDINALS_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

struct Ordinal {
  int64_t number = 0;
  /// Whether it is that of a scan whose rounds may run on different stages.
  bool hasRounds = false;
};

inline void setOrdinal(Operation *op, Ordinal ordinal) {
  op->setLoc(mlir::FusedLoc::get(
      op->getContext(), op->getLoc(),
      mlir::DenseI64ArrayAttr::get(op->getContext(),
                                   {ordinal.number, ordinal.hasRounds})));
}

inline std::optional<Ordinal> ordinalOf(Operation *op) {
  auto fused = op->getLoc()->findInstanceOf<mlir::FusedLoc>();
  auto numbers = llvm::dyn_cast_if_present<mlir::DenseI64ArrayAttr>(
      fused ? fused.getMetadata() : Attribute());
  if (!numbers || numbers.size() != 2)
    return std::nullopt;
  return Ordinal{numbers[0], numbers[1] != 0};
}

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_ORDINALS_H
