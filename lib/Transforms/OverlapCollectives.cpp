// Puts a heavy op between each collective and its first user, where one is
// independent of it. The runtime then runs the two side by side.

#include "Motion.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_OVERLAPCOLLECTIVES

#include "weft/Transforms/Passes.h.inc"

static Operation *nearestHeavy(Operation *op, bool isLater) {
  do
    op = isLater ? op->getNextNode() : op->getPrevNode();
  while (op && !isHeavy(op));
  return op;
}

static void startEarly(Operation *op, Schedule &schedule) {
  // What is gathered takes memory from then on, so it goes one op ahead only.
  while (Operation *heavy = nearestHeavy(op, /*isLater=*/false))
    if (!schedule.hoist(op, heavy) || isa<AllGatherOp>(op))
      return;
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
    Schedule schedule;
    for (Operation *op : collectives)
      startEarly(op, schedule);
    for (Operation *op : collectives)
      if (Operation *heavy = nearestHeavy(op, /*isLater=*/true))
        schedule.delayUsers(op, heavy);
    return success();
  }
};

} // namespace
} // namespace weft::ir
