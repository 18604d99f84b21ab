// Two rewrites of a carry that only sums:
//
//   total += all_reduce(x)     becomes    total += x, and one all_reduce after
//   the loop total += scan { yield y }  becomes    total = scan over total {
//   yield slice + y }
//
// The second lets a backward scan add its layers' gradients in place.

#include "LoopAccumulators.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_OPTIMIZEACCUMULATORS
#include "weft/Transforms/Passes.h.inc"

static AllReduceOp asSoleSum(Value value) {
  auto op = value.getDefiningOp<AllReduceOp>();
  return op && op->hasOneUse() && op.getCombiner() == Combiner::Sum ? op
                                                                    : nullptr;
}

/// Moves `sum` from inside a loop to that loop's result.
static void postpone(AllReduceOp sum, Value result) {
  sum.replaceAllUsesWith(sum.getOperand());
  sum->moveAfter(result.getDefiningOp());
  result.replaceAllUsesWith(sum);
  sum.setOperand(result);
  sum.getResult().setType(cast<mlir::RankedTensorType>(result.getType()));
}

/// The yield behind `value`, if that is a stack which nothing else uses.
static mlir::OpOperand *yieldOfStack(Value value) {
  auto scan = value.getDefiningOp<ScanOp>();
  if (!scan || !value.hasOneUse() ||
      cast<mlir::OpResult>(value).getResultNumber() < scan.getInits().size())
    return nullptr;
  return &scan.getBody()->back().getOpOperand(
      cast<mlir::OpResult>(value).getResultNumber());
}

static void optimize(ScanOp loop, unsigned carry) {
  mlir::Block &body = *loop.getBody();
  Value total = body.getArgument(carry);
  mlir::OpOperand *use = termOf(loop, carry);
  if (!use || use->get().getParentBlock() != &body)
    return;
  mlir::OpOperand &term = *use;
  auto add = cast<AddOp>(term.getOwner());

  if (isSplatOf(loop.getInits()[carry], 0)) {
    if (mlir::OpOperand *yield = yieldOfStack(term.get()))
      if (AllReduceOp sum = asSoleSum(yield->get());
          sum && sum->getBlock() == yield->getOwner()->getBlock())
        postpone(sum, term.get());
    if (AllReduceOp sum = asSoleSum(term.get()))
      postpone(sum, loop.getResult(carry));
  }

  if (mlir::OpOperand *yield = yieldOfStack(term.get())) {
    auto inner = term.get().getDefiningOp<ScanOp>();
    Builder b(yield->getOwner());
    if (Operation *source = yield->get().getDefiningOp();
        source && source->getBlock() == inner.getBody())
      b.setInsertionPointAfter(source);
    inner.getXsMutable().append(total);
    yield->set(
        b(inner.getBody()->addArgument(yield->get().getType(), add.getLoc())) +
        b(yield->get()));
    add.replaceAllUsesWith(term.get());
    add.erase();
  } else if (Operation *source = term.get().getDefiningOp()) {
    // The term need not outlive its op.
    add->moveAfter(source);
  }
}

namespace {

class OptimizeAccumulators
    : public ProgramPass<impl::OptimizeAccumulatorsBase<OptimizeAccumulators>> {
  LogicalResult runOn(FuncOp function) override {
    for (ScanOp loop : allOps<ScanOp>(function))
      for (unsigned carry = 0; carry < loop.getInits().size(); ++carry)
        optimize(loop, carry);
    return success();
  }
};

} // namespace
} // namespace weft::ir
