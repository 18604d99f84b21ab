// Applies the ops' own folds and patterns, and merges equal ops.

#include "ProgramPass.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace weft::ir {

#define GEN_PASS_DEF_SIMPLIFY
#include "weft/Transforms/Passes.h.inc"

namespace {

class Simplify : public ProgramPass<impl::SimplifyBase<Simplify>> {
  LogicalResult runOn(FuncOp function) override {
    // Folding inside a kernel could remove a value that it has to store.
    if (llvm::any_of(allOps<Operation *>(function), isKernel))
      return success();

    MLIRContext *context = &getContext();
    mlir::RewritePatternSet patterns(context);
    for (mlir::RegisteredOperationName name :
         context->getRegisteredOperationsByDialect("weft"))
      name.getCanonicalizationPatterns(patterns, context);
    // A program that has not converged is still right.
    (void)mlir::applyPatternsGreedily(
        function, std::move(patterns),
        mlir::GreedyRewriteConfig().setUseTopDownTraversal());

    mlir::IRRewriter rewriter(context);
    mlir::DominanceInfo dominance;
    mlir::eliminateCommonSubExpressions(rewriter, dominance, function);
    return success();
  }
};

} // namespace
} // namespace weft::ir
