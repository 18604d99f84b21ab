#include "ExpandTransforms.h"

#include "BackwardSweep.h"
#include "Vectorize.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

static LogicalResult expand(GradOp grad) {
  llvm::DenseSet<Value> active(grad.getInputs().begin(),
                               grad.getInputs().end());
  llvm::DenseSet<Value> activations;
  bool rounds =
      grad->getParentOfType<ModuleOp>()->hasAttr(attr::RoundActivations);
  BackwardSweep sweep(Builder(grad), active, rounds ? &activations : nullptr);
  Operation *begin = grad;
  for (Value input : grad.getInputs()) {
    Operation *source = input.getDefiningOp();
    if (!source || source->getBlock() != grad->getBlock())
      source = &grad->getBlock()->front();
    if (source->isBeforeInBlock(begin))
      begin = source;
  }
  SmallVector<Operation *> path = sweep.findActiveOps(begin, grad);
  for (auto [output, seed] : llvm::zip(grad.getOutputs(), grad.getSeeds()))
    sweep.add(output, [&, seed = seed] { return sweep(seed); });
  if (failed(sweep.run(path)))
    return failure();

  sweep.setLoc(grad.getLoc());
  for (auto [input, result] : llvm::zip(grad.getInputs(), grad.getResults()))
    result.replaceAllUsesWith(sweep.wideCotangent(input)
                                  .to(dtypeOf(input))
                                  .apply<ShardLikeOp>(input));
  grad.erase();
  sweep.finish();
  return success();
}

LogicalResult expandTransforms(mlir::Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    for (mlir::Region &region : op.getRegions())
      if (failed(expandTransforms(region.front())))
        return failure();
    auto grad = dyn_cast<GradOp>(op);
    auto map = dyn_cast<MapOp>(op);
    if ((grad && failed(expand(grad))) || (map && failed(vectorize(map))))
      return failure();
  }
  return success();
}

} // namespace weft::ir
