#include "Mismatch.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_CHECKBARRIERS
#include "weft/Transforms/Passes.h.inc"

namespace {

class CheckBarriers
    : public ProgramPass<impl::CheckBarriersBase<CheckBarriers>, true> {
  bool needsProvenance(ModuleOp) const override { return false; }

  LogicalResult runOn(FuncOp function) override {
    bool isSound = true;
    for (BarrierOp op : allOps<BarrierOp>(function, Composites::Enter))
      isSound &= succeeded(expectAgreement(
          op, "a barrier's operands and results disagree", "values",
          {"operand", op.getInputs(), op}, {"result", op.getResults(), op}));
    return success(isSound);
  }
};

} // namespace
} // namespace weft::ir
