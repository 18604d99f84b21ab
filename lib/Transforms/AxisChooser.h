// Chooses how each op of a global program is split.

#ifndef WEFT_TRANSFORMS_AXISCHOOSER_H
#define WEFT_TRANSFORMS_AXISCHOOSER_H

#include "BatchDims.h"

namespace weft::ir {

class AxisChooser {
public:
  /// Fails, with an error, if an op has no factor rule.
  static std::optional<AxisChooser> analyze(FuncOp function);

  const FactorRule &ruleOf(Operation *op) const {
    return rules.find(op)->second;
  }

  /// The axes for `op`, were its operands and results to lie as `lies` says.
  FactorAxes choose(Operation *op,
                    llvm::function_ref<Sharding(Value)> lies) const;

  BatchDims batch;

private:
  explicit AxisChooser(FuncOp function) : batch(function) {}

  DenseMap<Operation *, FactorRule> rules;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_AXISCHOOSER_H
