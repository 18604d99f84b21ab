// Expands each weft.grad and weft.map, and removes the marks that steered them.

#include "ExpandTransforms.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_AUTODIFF
#include "weft/Transforms/Passes.h.inc"

/// A function that captures its parameters, and ignores the copy that it is
/// given, has a gradient of zeros.
static void warnIfIndependent(GradOp grad) {
  llvm::DenseSet<Value> inputs(grad.getInputs().begin(),
                               grad.getInputs().end());
  llvm::SetVector<Value> reached(llvm::from_range, grad.getOutputs());
  for (size_t i = 0; i < reached.size(); ++i) {
    if (inputs.contains(reached[i]))
      return;
    // Only the sharding of its model counts.
    if (auto like = reached[i].getDefiningOp<ShardLikeOp>())
      reached.insert(like->getOperand(0));
    else if (Operation *op = reached[i].getDefiningOp())
      reached.insert_range(inputsOf(op));
  }
  if (!reached.empty())
    (mlir::emitWarning(grad.getLoc())
     << "the gradient is zero, since the function's result does not depend on "
        "its first argument")
            .attachNote()
        << "help: use the argument inside the function, not a tensor that the "
           "function captures";
}

/// Removes what only steered the expansions.
static void removeMarks(Operation *op) {
  auto tap = dyn_cast<TapOp>(op);
  auto name = dyn_cast<NameOp>(op);
  if (auto remat = dyn_cast<RematOp>(op)) {
    mlir::Block &body = *remat.getBody();
    op->replaceAllUsesWith(yieldsOf(body));
    op->getBlock()->getOperations().splice(op->getIterator(),
                                           body.getOperations(), body.begin(),
                                           body.back().getIterator());
  } else if (isa<GradInputOp, StopGradientOp, CustomVjpOp>(op) ||
             (name && (name.getLabel() == RoundingAccepted ||
                       name.getLabel() == DerivativeUnknown)) ||
             (tap && !tap.getValue())) {
    op->replaceAllUsesWith(op->getOperands().take_front(op->getNumResults()));
  } else {
    return;
  }
  op->erase();
}

static void markParameters(FuncOp function) {
  llvm::DenseSet<Value> variables;
  function.walk([&](GradInputOp op) {
    Value value = op.getOperand();
    while (llvm::isa_and_present<ConvertOp, ConstraintOp, PinOp, ReshapeOp,
                                 TransposeOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    variables.insert(value);
  });
  if (!variables.empty())
    editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
      if (!port.isResult && !port.get(attr::Batch) &&
          variables.contains(port.value()))
        attributes.set(attr::Parameter,
                       mlir::UnitAttr::get(function.getContext()));
    });
}

namespace {

class Autodiff : public ProgramPass<impl::AutodiffBase<Autodiff>> {
  LogicalResult runOn(FuncOp function) override {
    markParameters(function);
    function.walk(warnIfIndependent);
    if (failed(expandTransforms(function.front())))
      return failure();
    function.walk(removeMarks);
    eraseUnusedOps(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
