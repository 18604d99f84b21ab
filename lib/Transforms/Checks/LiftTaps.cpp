// Moves each weft.tap out of the regions around it, and then makes it a result.

#include "ProgramPass.h"
#include "weft/Dialect/Batcher.h"
#include "llvm/ADT/StringSet.h"

namespace weft::ir {

#define GEN_PASS_DEF_LIFTTAPS
#include "weft/Transforms/Passes.h.inc"

namespace {

struct Tap {
  mlir::StringAttr label;
  Location location;
  Value value;
  mlir::Block *block;

  void put(Builder &b, Value outside) const {
    TapOp::create(b, location, outside, label, b.getUnitAttr(),
                  mlir::UnitAttr());
  }
};

/// Removes the block's taps, and returns them.
SmallVector<Tap> takeTaps(mlir::Block &block) {
  SmallVector<Tap> taps;
  for (TapOp op : llvm::make_early_inc_range(block.getOps<TapOp>())) {
    taps.push_back({op.getLabelAttr(), op.getLoc(), op.getOperand(), &block});
    op.replaceAllUsesWith(op.getOperand());
    op.erase();
  }
  return taps;
}

/// The elementwise ops that only serve a tap run on the stacks, after the scan.
/// So sqrt(mean(x * x)) leaves it as a sum, which microbatches can add up.
struct Tail {
  void trace(Value value, Operation *scan, bool isPrivate) {
    Operation *op = value.getDefiningOp();
    if (value.getParentBlock()->getParentOp() != scan)
      return;
    if (!op || !(isa<ConstantOp>(op) ||
                 (isPrivate && isa<Pointwise>(op) && isa<Batchable>(op)))) {
      sources.insert(value);
      return;
    }
    for (Value operand : op->getOperands())
      trace(operand, scan, operand.hasOneUse());
    ops.insert(op);
  }

  llvm::SetVector<Value> sources;
  llvm::SetVector<Operation *> ops;
};

void liftFromScan(ScanOp scan, ArrayRef<Tap> taps) {
  Tail tail;
  for (const Tap &tap : taps)
    tail.trace(tap.value, scan, tap.value.use_empty());
  Batcher b(scan, scan.getLength());
  ValueRange results =
      buildScan(
          b, scan.getLength(), scan.getReverse(), scan.getInits(), scan.getXs(),
          [&](ValueRange arguments) {
            mlir::IRMapping mapping;
            Values yields = cloneBody(b, *scan.getBody(), arguments, mapping);
            yields.append(lookUp(mapping, tail.sources.getArrayRef()));
            return yields;
          })
          .getResults();
  for (auto [source, stack] :
       llvm::zip(tail.sources, results.take_back(tail.sources.size())))
    b.batchedValues[source] = stack;
  for (Operation *op : tail.ops) {
    b.setLoc(op->getLoc());
    if (isa<ConstantOp>(op))
      b.clone(*op, b.shared);
    else
      b.batchedValues[op->getResult(0)] = cast<Batchable>(op).batch(b)[0];
  }
  for (const Tap &tap : taps)
    tap.put(b, b.batched(tap.value));
  scan->replaceAllUsesWith(results.take_front(scan.getNumResults()));
}

void liftFromSwitch(SwitchOp op, ArrayRef<Tap> taps) {
  Builder b(op);
  ValueRange results =
      buildSwitch(b, op.getIndex(), op->getNumRegions(), [&](size_t i) {
        mlir::IRMapping mapping;
        Values yields = cloneBody(b, *op.getBody(i), {}, mapping);
        for (const Tap &tap : taps)
          yields.push_back(tap.block == op.getBody(i)
                               ? mapping.lookupOrDefault(tap.value)
                               : b.constant(typeOf(tap.value), 0));
        return yields;
      }).getResults();
  for (auto [tap, value] : llvm::zip(taps, results.take_back(taps.size())))
    tap.put(b, value);
  op->replaceAllUsesWith(results.drop_back(taps.size()));
}

/// A scan stacks its taps. A branch that does not run gives zeros for its own.
LogicalResult lift(Operation *op) {
  SmallVector<Tap> taps;
  for (mlir::Region &region : op->getRegions())
    taps.append(takeTaps(region.front()));
  if (taps.empty())
    return success();
  if (isa<WhileOp>(op)) {
    mlir::InFlightDiagnostic error =
        mlir::emitError(taps[0].location, "cannot tap inside a while loop: its "
                                          "number of iterations is not known");
    error.attachNote() << "help: carry the value out, and tap it there";
    return error;
  }

  if (auto scan = dyn_cast<ScanOp>(op))
    liftFromScan(scan, taps);
  else
    liftFromSwitch(cast<SwitchOp>(op), taps);
  op->erase();
  return success();
}

class LiftTaps : public ProgramPass<impl::LiftTapsBase<LiftTaps>> {
  bool needsProvenance(ModuleOp module) const override {
    return holdsAny<TapOp>(module);
  }

  LogicalResult runOn(FuncOp function) override {
    if (function
            .walk([](DataFlowOpInterface op) -> mlir::WalkResult {
              return lift(op);
            })
            .wasInterrupted())
      return failure();
    // A value that is differentiated twice has two gradients.
    llvm::StringSet<> seen;
    for (const Tap &tap : takeTaps(function.front())) {
      std::string name = (TapPrefix + tap.label.getValue()).str();
      while (!seen.insert(name).second)
        name += "'";
      appendResult(function, tap.value, name);
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
