#include "Temporaries.h"

#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Stages.h"
#include "weft/Transforms/Views.h"

namespace weft::ir {

/// A use inside a loop or branch lasts as long as that does.
static int64_t lastStepOf(Value value,
                          const DenseMap<Operation *, StepRange> &steps) {
  int64_t last = steps.lookup(value.getDefiningOp()).last;
  for (mlir::OpOperand &use : value.getUses()) {
    Operation *user =
        value.getParentBlock()->findAncestorOpInBlock(*use.getOwner());
    last = std::max(
        last, isView(user)
                  ? lastStepOf(user->getResult(use.getOperandNumber()), steps)
                  : steps.lookup(user).last);
  }
  return last;
}

std::vector<Temporary>
listTemporaries(FuncOp function, const DenseMap<Operation *, StepRange> &steps,
                const DenseMap<Value, BufferRef> &buffers) {
  std::vector<Temporary> all;
  DenseMap<int64_t, size_t> latestAt;
  function.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (!op->hasAttr(attr::Buffers))
      return;
    for (Value result : op->getResults()) {
      BufferRef buffer = buffers.lookup(result);
      if (buffer.space != BufferRef::Space::Arena || buffer.bytes == 0)
        continue;
      Temporary temporary{
          typeOf(result), steps.lookup(op).first, lastStepOf(result, steps),
          op->hasAttr(attr::Activation), toSource(op->getLoc())};
      if (buffer.slots > 0) {
        StepRange loop = steps.lookup(microbatchLoopOf(function));
        temporary.firstStep = loop.first;
        temporary.lastStep = loop.last;
        temporary.type.shape = splice(temporary.type.shape, 0, 0, buffer.slots);
        if (temporary.type.shape.rank() > Shape::MaxRank)
          temporary.type.shape = {temporary.type.shape.elements()};
      }
      // A value that is written over another, or into a loop's result, goes on
      // with the same memory.
      if (auto latest = latestAt.find(buffer.position);
          latest != latestAt.end() &&
          all[latest->second].lastStep >= temporary.firstStep) {
        all[latest->second].lastStep =
            std::max(all[latest->second].lastStep, temporary.lastStep);
        continue;
      }
      latestAt[buffer.position] = all.size();
      all.push_back(std::move(temporary));
    }
  });
  return all;
}

} // namespace weft::ir
