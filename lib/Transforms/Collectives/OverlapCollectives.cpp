// Puts a heavy op between each collective and its first user, where one is
// independent of it. The runtime then runs the two side by side.

#include "ProgramPass.h"
#include "weft/Analysis/OpOrder.h"

namespace weft::ir {

#define GEN_PASS_DEF_OVERLAPCOLLECTIVES

#include "weft/Transforms/Passes.h.inc"

static Operation *nearestHeavy(Operation *op, bool isLater) {
  do
    op = isLater ? op->getNextNode() : op->getPrevNode();
  while (op && !isHeavy(op));
  return op;
}

/// The operations of a matmul; 0 for any other op.
static double workOf(Operation *op) {
  auto costed = llvm::dyn_cast_if_present<Costed>(op);
  Work work = costed ? costed.work() : Work();
  return work.kind == Work::Kind::Matmul ? work.flops : 0;
}

/// A weight's traffic is in proportion to its matmul's work, so a small matmul
/// cannot hide that of a large one. But a collective holds its memory for as
/// long as it runs. So `pass` moves it past heavy ops until they have done half
/// the work of its own, which is the next one the other way, or for three.
static void cover(Operation *op, bool isLater,
                  llvm::function_ref<bool(Operation *)> pass) {
  double wanted = workOf(nearestHeavy(op, !isLater)) / 2;
  Operation *heavy = op;
  for (int i = 0; i < 3; ++i) {
    heavy = nearestHeavy(heavy, isLater);
    wanted -= workOf(heavy);
    if (!heavy || !pass(heavy) || wanted <= 0)
      return;
  }
}

static void startEarly(Operation *op, OpOrder &opOrder) {
  auto hoist = [&](Operation *heavy) { return opOrder.hoist(op, heavy); };
  if (isa<AllGatherOp>(op))
    return cover(op, /*isLater=*/false, hoist);
  while (Operation *heavy = nearestHeavy(op, /*isLater=*/false))
    if (!hoist(heavy))
      return;
}

static void useLate(Operation *op, OpOrder &opOrder) {
  cover(op, /*isLater=*/true, [&](Operation *heavy) {
    return opOrder.delayUsers(op, heavy) && !isa<AllGatherOp>(op);
  });
}

namespace {

class OverlapCollectives
    : public ProgramPass<impl::OverlapCollectivesBase<OverlapCollectives>> {
  LogicalResult runOn(FuncOp function) override {
    SmallVector<Operation *> collectives;
    function.walk([&](Operation *op) {
      if (isCollective(op))
        collectives.push_back(op);
    });
    OpOrder opOrder;
    for (Operation *op : collectives)
      startEarly(op, opOrder);
    for (Operation *op : collectives)
      useLate(op, opOrder);
    return success();
  }
};

} // namespace
} // namespace weft::ir
