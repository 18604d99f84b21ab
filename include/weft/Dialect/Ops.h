// The ops of the weft dialect.

#ifndef WEFT_DIALECT_OPS_H
#define WEFT_DIALECT_OPS_H

#include "weft/Dialect/Attributes.h"
#include "weft/Dialect/Inference.h"
#include "weft/Dialect/Traits.h"
#include "weft/Hardware/CostModel.h"
#include "weft/Sharding/FactorRule.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace weft::ir {

class Backward;
class Batcher;
class Builder;
class ElementBuilder;

Values batchElementwise(Batcher &b, Operation *op);

enum class SumOrder : uint8_t {
  /// The op rounds no sum.
  None,
  /// Every run adds in one order, though another mesh may not.
  Fixed,
  /// A GPU's fastest way to run the op leaves the order open.
  Open
};

/// The bytes of the op's operands and results.
double bytesUsedBy(Operation *op);
/// The work of one kernel that does all of the op's body.
Work workOfBody(Operation *op);

/// Each target takes its value from one of the sources. If their ranks differ,
/// one is a stack of the other.
struct Edge {
  SmallVector<mlir::OpOperand *, 2> sources;
  SmallVector<Value, 2> targets;
};

/// How an op is split, for Shardable::localize.
struct Locality {
  const Mesh &mesh;
  const FactorRule &rule;
  const FactorAxes &axes;
  /// The operands' global shapes.
  ArrayRef<Shape> operandShapes;

  /// Whether elements move along the factor, and it is split.
  bool isShifted(int factor) const {
    return rule.factors[factor].kind == FactorRule::Kind::Shifted &&
           !axes[factor].empty();
  }
};

} // namespace weft::ir

#include "weft/Dialect/Interfaces.h.inc"

#define GET_OP_CLASSES
#include "weft/Dialect/Ops.h.inc"

#endif // WEFT_DIALECT_OPS_H
