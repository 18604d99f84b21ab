// Follows the batch through a program, in any phase.

#ifndef WEFT_ANALYSIS_BATCHDIMS_H
#define WEFT_ANALYSIS_BATCHDIMS_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

/// Which dimensions run over the examples of the arguments marked weft.batch,
/// or along their sequence if that is split.
class BatchDims {
public:
  explicit BatchDims(FuncOp function);

  /// Bit d stands for dimension d.
  uint32_t of(Value value) const { return dims.lookup(value); }
  /// Records that `copy` holds what `original` does.
  void inherit(Value copy, Value original) { dims[copy] = of(original); }

private:
  uint32_t leading(Value value) const;
  void follow(mlir::Block &block);
  void followRule(Operation *op, const FactorRule &rule);
  /// Returns whether an argument of a region gained a batch dimension.
  bool followEdges(DataFlowOpInterface op);

  bool isLocal;
  DenseMap<Value, uint32_t> dims;
};

} // namespace weft::ir

#endif // WEFT_ANALYSIS_BATCHDIMS_H
