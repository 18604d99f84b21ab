// Turns a body into ops that have one more dimension, for examples or devices.

#ifndef WEFT_TRANSFORMS_AUTODIFF_VECTORIZE_H
#define WEFT_TRANSFORMS_AUTODIFF_VECTORIZE_H

#include "UniformityAnalysis.h"
#include "weft/Dialect/Batcher.h"

namespace weft::ir {

class Vectorizer : public Batcher {
public:
  Vectorizer(Operation *before, int64_t count,
             const UniformityAnalysis &uniformity, AxisNames axes = {})
      : Batcher(before, count, std::move(axes)), uniformity(uniformity) {}

  /// Each of `values` is batched if its original varies.
  void bind(ValueRange originals, ValueRange values);
  void run(mlir::Block &body);

  bool hasFailed = false;

private:
  /// `sources`, batched where their targets vary.
  Values like(ValueRange targets, ValueRange sources);
  Values yieldsLike(ValueRange targets, mlir::Block &body,
                    ValueRange arguments = {});
  Value selectEach(Expr condition, Value onTrue, Value onFalse);
  /// Puts the examples behind, or before, the first dimension of a stack.
  Values swapStacks(ValueRange slices, ValueRange stacks);

  /// Each result is batched if it varies.
  Values batchRegions(Operation *op);
  Values batchScan(ScanOp op);
  Values batchWhile(WhileOp op);
  Values batchSwitch(SwitchOp op);
  Values runBranch(SwitchOp op, unsigned branch, Expr index);
  Values batchCustom(CustomVjpOp op);
  Values batchComposite(CompositeOp op);
  Values batchGrad(GradOp op);

  /// Runs `body` with only those examples active for which `condition` holds
  /// too.
  Values under(Expr condition, llvm::function_ref<Values()> body);

  const UniformityAnalysis &uniformity;
  /// The examples that the code at hand is for, or null for all. The others
  /// compute along, but must not keep a loop going.
  Expr active;
};

/// The body must hold no weft.grad.
LogicalResult vectorize(MapOp op);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_AUTODIFF_VECTORIZE_H
