// Moves each weft.tap out of the regions around it, and then makes it a result.

#include "ProgramPass.h"
#include "llvm/ADT/StringMap.h"

namespace weft::ir {

#define GEN_PASS_DEF_LIFTTAPS
#include "weft/Transforms/Passes.h.inc"

namespace {

struct Tap {
  mlir::StringAttr label;
  Location location;
  Value value;
};

/// Removes the block's taps, and returns them.
SmallVector<Tap> takeTaps(mlir::Block &block) {
  SmallVector<Tap> taps;
  for (TapOp op : llvm::make_early_inc_range(block.getOps<TapOp>())) {
    taps.push_back({op.getLabelAttr(), op.getLoc(), op.getOperand()});
    op.replaceAllUsesWith(op.getOperand());
    op.erase();
  }
  return taps;
}

/// A scan stacks its taps. A branch that does not run gives zeros for its own.
LogicalResult lift(Operation *op) {
  SmallVector<Tap> taps;
  for (mlir::Region &region : op->getRegions())
    taps.append(takeTaps(region.front()));
  if (taps.empty())
    return success();
  if (isa<WhileOp>(op)) {
    mlir::InFlightDiagnostic error = mlir::emitError(
        taps[0].location,
        "cannot tap inside a while loop: its number of rounds is not known");
    error.attachNote() << "help: carry the value out, and tap it there";
    return error;
  }

  Builder b(op);
  auto withTaps = [&](mlir::Block &body, ValueRange arguments) {
    mlir::IRMapping mapping;
    Values yields = cloneBody(b, body, arguments, mapping);
    for (Tap &tap : taps) {
      Operation *owner = tap.value.getParentBlock()->getParentOp();
      bool isElsewhere = owner == op && tap.value.getParentBlock() != &body;
      yields.push_back(isElsewhere ? b.constant(typeOf(tap.value), 0)
                                   : mapping.lookupOrDefault(tap.value));
    }
    return yields;
  };
  Operation *larger = nullptr;
  if (auto scan = dyn_cast<ScanOp>(op))
    larger = buildScan(b, scan.getLength(), scan.getReverse(), scan.getInits(),
                       scan.getXs(), [&](ValueRange arguments) {
                         return withTaps(*scan.getBody(), arguments);
                       });
  else
    larger =
        buildSwitch(b, op->getOperand(0), op->getNumRegions(), [&](size_t i) {
          return withTaps(op->getRegion(i).front(), {});
        });
  for (auto [tap, value] :
       llvm::zip(taps, larger->getResults().take_back(taps.size())))
    TapOp::create(b, tap.location, value, tap.label, b.getUnitAttr(),
                  mlir::UnitAttr());
  op->replaceAllUsesWith(larger->getResults().drop_back(taps.size()));
  op->erase();
  return success();
}

class LiftTaps : public ProgramPass<impl::LiftTapsBase<LiftTaps>> {
  LogicalResult runOn(FuncOp function) override {
    if (function.walk([](Flows op) -> mlir::WalkResult { return lift(op); })
            .wasInterrupted())
      return failure();
    llvm::StringMap<int> seen;
    for (const Tap &tap : takeTaps(function.front())) {
      int count = ++seen[tap.label];
      appendResult(function, tap.value,
                   absl::StrCat(TapPrefix.str(), tap.label.str(),
                                count > 1 ? absl::StrCat("#", count) : ""));
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
