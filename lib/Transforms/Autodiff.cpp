// Reverse-mode differentiation. Each weft.grad is expanded in program order, so
// one that differentiates another sees plain ops.

#include "ProgramPass.h"
#include "weft/Dialect/Backward.h"

namespace weft::ir {

#define GEN_PASS_DEF_AUTODIFF
#include "weft/Transforms/Passes.h.inc"

namespace {

class Expansion final : public Backward {
public:
  explicit Expansion(GradOp grad) : Backward(grad), grad(grad) {}

  LogicalResult run() {
    SmallVector<Operation *> path = findActiveOps();
    for (auto [output, seed] : llvm::zip(grad.getOutputs(), grad.getSeeds()))
      add(output, [&, seed = seed] { return (*this)(seed); });

    for (Operation *op : llvm::reverse(path)) {
      if (llvm::none_of(op->getResults(),
                        [&](Value v) { return sums.contains(v); }))
        continue;
      auto rule = dyn_cast<Differentiable>(op);
      if (!rule) {
        mlir::InFlightDiagnostic error = mlir::emitError(op->getLoc());
        error << op->getName() << " has no derivative";
        error.attachNote(grad.getLoc()) << "this gradient needs one";
        error.attachNote()
            << "help: use stopGradient to treat it as a constant";
        return error;
      }
      setLoc(mlir::NameLoc::get(getStringAttr("backward"), op->getLoc()));
      rule.backward(*this);
    }

    setLoc(grad.getLoc());
    for (auto [input, result] :
         llvm::zip(grad.getInputs(), grad.getResults())) {
      Expr gradient =
          incoming(input) ? cotangent(input) : (*this)(input).filled(0);
      result.replaceAllUsesWith(gradient.apply<ShardLikeOp>(input));
    }
    grad.erase();
    return success();
  }

  Expr incoming(Value result) override { return (*this)(sums.lookup(result)); }

  void add(Value operand, llvm::function_ref<Expr()> build) override {
    if (!active.contains(operand))
      return;
    Expr term = build();
    // Nothing else would say how the new dimensions should be split.
    if (term.getDefiningOp<BroadcastOp>())
      term = term.apply<ShardLikeOp>(operand);
    if (Expr earlier = incoming(operand)) {
      earlier = earlier.wide();
      term = earlier + term.wide();
    }
    sums[operand] = term;
  }

private:
  /// The ops through which the inputs reach floats, in order.
  SmallVector<Operation *> findActiveOps() {
    active.insert_range(grad.getInputs());
    SmallVector<Operation *> path;
    for (Operation &op :
         llvm::make_range(grad->getBlock()->begin(), grad->getIterator())) {
      if (isa<StopGradientOp>(op) ||
          llvm::none_of(op.getOperands(),
                        [&](Value v) { return active.contains(v); }))
        continue;
      path.push_back(&op);
      for (Value result : op.getResults())
        if (isFloat(dtypeOf(result)))
          active.insert(result);
    }
    return path;
  }

  GradOp grad;
  llvm::DenseSet<Value> active;
  DenseMap<Value, Value> sums;
};

class Autodiff : public ProgramPass<impl::AutodiffBase<Autodiff>> {
  LogicalResult runOn(FuncOp function) override {
    for (GradOp grad : llvm::to_vector(function.getOps<GradOp>()))
      if (failed(Expansion(grad).run()))
        return failure();
    for (Operation &op : function.front())
      if (isa<WatchOp, StopGradientOp>(op))
        op.replaceAllUsesWith(op.getOperands());
    eraseUnusedOps(function);
    return success();
  }
};

} // namespace
} // namespace weft::ir
