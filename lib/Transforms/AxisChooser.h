// Chooses how each op of a global program is split.

#ifndef WEFT_TRANSFORMS_AXISCHOOSER_H
#define WEFT_TRANSFORMS_AXISCHOOSER_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

class AxisChooser {
public:
  /// Follows the batch from the arguments marked weft.batch. Fails, with an
  /// error, if an op has no factor rule.
  static std::optional<AxisChooser> analyze(FuncOp function);

  const FactorRule &ruleOf(Operation *op) const {
    return rules.find(op)->second;
  }
  bool holdsBatch(Value value) const { return batchDims.lookup(value) != 0; }
  /// Records that `copy` holds what `original` does.
  void inherit(Value copy, Value original) {
    batchDims[copy] = batchDims.lookup(original);
  }

  /// The axes for `op`, were its operands and results to lie as `lies` says.
  FactorAxes choose(Operation *op,
                    llvm::function_ref<Sharding(Value)> lies) const;

private:
  LogicalResult analyze(mlir::Block &block);
  void followRule(Operation *op, const FactorRule &rule);
  /// Returns whether an argument of a region gained a batch dimension.
  bool followEdges(Flows op);
  DenseMap<Operation *, FactorRule> rules;
  DenseMap<Value, uint32_t> batchDims;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_AXISCHOOSER_H
