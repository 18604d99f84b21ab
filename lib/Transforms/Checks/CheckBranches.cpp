#include "Mismatch.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_CHECKBRANCHES
#include "weft/Transforms/Passes.h.inc"

static LogicalResult check(SwitchOp op) {
  auto convert = op.getIndex().getDefiningOp<ConvertOp>();
  bool isCond = op->getNumRegions() == 2 && convert &&
                dtypeOf(convert.getOperand()) == DType::Bool;
  auto side = [&](unsigned i) {
    return Side{isCond ? absl::StrCat(i ? "true" : "false", " branch")
                       : absl::StrCat("branch ", i),
                yieldsOf(*op.getBody(i)), &op.getBody(i)->back()};
  };
  if (isCond)
    return expectAgreement(op, "cond branches disagree", "results", side(1),
                           side(0));
  for (unsigned i = 1; i < op->getNumRegions(); ++i)
    if (failed(expectAgreement(op, "switch branches disagree", "results",
                               side(0), side(i))))
      return failure();
  return success();
}

namespace {

class CheckBranches
    : public ProgramPass<impl::CheckBranchesBase<CheckBranches>, true> {
  bool needsProvenance(ModuleOp) const override { return false; }

  LogicalResult runOn(FuncOp function) override {
    return success(
        llvm::count_if(allOps<SwitchOp>(function, Composites::Enter),
                       [](SwitchOp op) { return failed(check(op)); }) == 0);
  }
};

} // namespace
} // namespace weft::ir
