#include "Mismatch.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_CHECKCARRIES
#include "weft/Transforms/Passes.h.inc"

static LogicalResult check(Operation *loop, StringRef subject,
                           ValueRange inits) {
  mlir::Block &body = loop->getRegion(0).front();
  ValueRange next =
      yieldsOf(body).drop_back(loop->getNumResults() - inits.size());
  return expectAgreement(loop, subject, "carries", {"first value", inits, loop},
                         {"next value", next, &body.back()});
}

namespace {

class CheckCarries
    : public ProgramPass<impl::CheckCarriesBase<CheckCarries>, true> {
  bool needsProvenance(ModuleOp) const override { return false; }

  LogicalResult runOn(FuncOp function) override {
    bool isSound = true;
    for (ScanOp op : allOps<ScanOp>(function, Composites::Enter))
      isSound &=
          succeeded(check(op, "a scan and its body disagree", op.getInits()));
    for (WhileOp op : allOps<WhileOp>(function))
      isSound &= succeeded(
          check(op, "a while loop and its body disagree", op.getInits()));
    return success(isSound);
  }
};

} // namespace
} // namespace weft::ir
