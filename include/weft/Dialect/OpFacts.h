// What passes ask of any op. The answers come from its traits and interfaces.

#ifndef WEFT_DIALECT_OPFACTS_H
#define WEFT_DIALECT_OPFACTS_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

inline bool isCollective(Operation *op) { return isa<Collective>(op); }
inline bool isKernel(Operation *op) { return op->hasTrait<trait::Kernel>(); }
inline bool isAnnotation(Operation *op) {
  return op->hasTrait<trait::Annotation>();
}
inline bool talksToStages(Operation *op) {
  return op->hasTrait<trait::StageExchange>();
}

/// Whether the op is a loop or a branch.
inline bool isControlFlow(Operation *op) {
  return op->getNumRegions() > 0 && isa<DataFlowOpInterface>(op);
}

/// Whether it takes long enough for a collective to hide behind.
bool isHeavy(Operation *op);

/// Roughly what the pointwise ops in its body take, over all their elements.
double instructionsIn(Operation *op);

SumOrder sumOrderOf(Operation *op);
inline bool sumsInAnyOrder(Operation *op) {
  return sumOrderOf(op) == SumOrder::Open;
}

/// Whether the operand is one of those that its user is linear in.
bool isLinearIn(mlir::OpOperand &operand);

/// Whether the op should run on partial sums, if all its operands are such.
bool keepsPartialSums(Operation *op);

/// Whether the op can run on a part of `factor` without knowing which part.
bool canRunOnParts(Operation *op, const FactorRule &rule, int factor);

} // namespace weft::ir

#endif // WEFT_DIALECT_OPFACTS_H
