#include "BackwardSweep.h"

#include "weft/Dialect/Program.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weft::ir {

static bool tapsGradient(Operation *op) {
  return op
      ->walk([](TapOp tap) {
        return tap.getCotangent() ? mlir::WalkResult::interrupt()
                                  : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

/// A while loop has no derivative, so it matters which carries need one.
void BackwardSweep::markActiveCarries(WhileOp loop) {
  mlir::Block &body = *loop.getBody();
  for (size_t known = 0;
       std::exchange(known, active.size()) != active.size();) {
    for (auto [init, argument, next, result] :
         llvm::zip(loop.getInits(), body.getArguments(), yieldsOf(body),
                   loop.getResults()))
      if (wants(init) || wants(next))
        active.insert_range(ArrayRef<Value>{argument, result});
    findActiveOps(&body.front(), &body.back());
  }
}

/// An activation comes from a contraction, a lookup or a loop's carry. Other
/// active values are weights, whose gradients stay f32 even if they were cast.
void BackwardSweep::markActivations(Operation *op) {
  auto isActivation = [&](Value value) {
    auto argument = dyn_cast<mlir::BlockArgument>(value);
    if (!argument)
      return wants(value) && activations->contains(value);
    auto scan = dyn_cast_if_present<ScanOp>(argument.getOwner()->getParentOp());
    return scan && argument.getArgNumber() < scan.getInits().size();
  };
  for (mlir::OpResult result : op->getResults()) {
    if (isa<BarrierOp>(op)
            ? isActivation(op->getOperand(result.getResultNumber()))
            : (isa<Costed>(op) && isHeavy(op)) || isa<GatherOp>(op) ||
                  llvm::any_of(inputsOf(op), isActivation))
      activations->insert(result);
    else
      activations->erase(result);
  }
}

void BackwardSweep::roundCotangents(Operation *op) {
  for (Value result : op->getResults())
    if (activations->contains(result) && incoming(result))
      sums[result] = cotangent(result);
}

SmallVector<Operation *> BackwardSweep::findActiveOps(Operation *begin,
                                                      Operation *end) {
  SmallVector<Operation *> path;
  for (Operation *op = begin; op != end; op = op->getNextNode()) {
    if (isa<StopGradientOp>(op) ||
        (llvm::none_of(inputsOf(op), [&](Value v) { return wants(v); }) &&
         !tapsGradient(op)))
      continue;
    // Its plain ops follow it, so they are visited next.
    if (auto fused = dyn_cast<AttentionGradOp>(op)) {
      Builder b(op->getNextNode());
      b.setLoc(op->getLoc());
      op->replaceAllUsesWith(fused.decompose(b));
      continue;
    }
    path.push_back(op);
    if (activations)
      markActivations(op);
    if (auto loop = dyn_cast<WhileOp>(op)) {
      markActiveCarries(loop);
      continue;
    }
    for (mlir::OpResult result : op->getResults())
      if (isFloat(dtypeOf(result)) &&
          (!isa<BarrierOp>(op) ||
           wants(op->getOperand(result.getResultNumber()))))
        active.insert(result);
  }
  return path;
}

static void warnOfLostDerivatives(NameOp result) {
  mlir::InFlightDiagnostic warning = mlir::emitWarning(result.getLoc());
  warning << "this gradient goes through StableHLO, which has lost any "
             "stop_gradient, custom_jvp and custom_vjp that JAX had";
  warning.attachNote() << "help: if there were none, set hasPlainDerivative; "
                          "otherwise lower JAX's own gradient, and use that";
}

LogicalResult BackwardSweep::run(ArrayRef<Operation *> path) {
  llvm::DenseSet<Location> warned;
  for (Operation *op : llvm::reverse(path)) {
    bool isReached = llvm::any_of(op->getResults(),
                                  [&](Value v) { return sums.contains(v); });
    auto tap = dyn_cast<TapOp>(op);
    if (!isReached && !tap)
      continue;
    if (auto name = dyn_cast<NameOp>(op);
        name && name.getLabel() == DerivativeUnknown &&
        warned.insert(op->getLoc()).second)
      warnOfLostDerivatives(name);
    setLoc(gradientLocation(op));
    if (activations)
      roundCotangents(op);
    if (tap && tap.getCotangent())
      TapOp::create(*this, wideCotangent(tap).to(dtypeOf(tap)),
                    tap.getLabelAttr(), getUnitAttr(), mlir::UnitAttr());
    if (isReached && failed(differentiate(op)))
      return failure();
  }
  return success();
}

LogicalResult BackwardSweep::differentiate(Operation *op) {
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](Differentiable rule) {
        rule.backward(*this);
        return success();
      })
      .Case([&](ScanOp scan) { return differentiateScan(scan); })
      .Case([&](SwitchOp branch) { return differentiateSwitch(branch); })
      .Case([&](RematOp remat) { return differentiateRemat(remat); })
      .Case([&](CustomVjpOp custom) { return differentiateCustom(custom); })
      .Case([&](CompositeOp composite) {
        return differentiateComposite(composite);
      })
      .Default(
          [&](Operation *) {
            mlir::InFlightDiagnostic error = mlir::emitError(op->getLoc());
            if (isa<WhileOp>(op)) {
              error << "cannot differentiate a while loop: its number of "
                       "iterations is not known";
              error.attachNote() << "help: use scan with a fixed length, or "
                                    "give the loop a customVjp";
            } else {
              error << op->getName() << " has no derivative";
            }
            error.attachNote()
                << "help: use stopGradient to treat it as a constant";
            return LogicalResult(error);
          });
}

void BackwardSweep::finish() {
  for (auto [before, after] : grown) {
    before->replaceAllUsesWith(
        after->getResults().take_front(before->getNumResults()));
    before->walk([&](Operation *op) {
      for (Value result : op->getResults())
        active.erase(result);
      for (mlir::Region &region : op->getRegions())
        for (Value argument : region.getArguments())
          active.erase(argument);
    });
    before->erase();
  }
}

void BackwardSweep::add(Value operand, llvm::function_ref<Expr()> build) {
  if (!wants(operand))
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

Expr BackwardSweep::wideCotangent(Value value) {
  return incoming(value)
             ? incoming(value).wide()
             : constant({accumulatorOf(dtypeOf(value)), shapeOf(value)}, 0);
}

} // namespace weft::ir
