// The base of every pass.

#ifndef WEFT_TRANSFORMS_PROGRAMPASS_H
#define WEFT_TRANSFORMS_PROGRAMPASS_H

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Program.h"
#include "weft/Support/Interruption.h"
#include "weft/Transforms/Passes.h"
#include "weft/Transforms/Statistics.h"

namespace weft::ir {

/// Runs on the module's function, or on each stage's. `Base` is the generated
/// base class. Only a check is given a program whose branches, carries or
/// barriers disagree.
template <class Base, bool IsCheck = false>
class ProgramPass : public Base {
public:
  using Base::Base;

private:
  virtual LogicalResult runOn(FuncOp function) = 0;
  /// Whether it may build an op, or ask for one's provenance. A ProvenanceScope
  /// takes longer than most passes that have nothing to do.
  virtual bool needsProvenance(ModuleOp) const { return true; }

  static LogicalResult expectChecked(FuncOp function) {
    return failure(
        function
            .walk([](DataFlowOpInterface op) -> mlir::WalkResult {
              if (op.agrees())
                return success();
              return op.emitOpError(
                  "joins values of different types; --weft-prepare says why");
            })
            .wasInterrupted());
  }

  void runOnOperation() final {
    if (!Interruption::check().ok())
      return this->signalPassFailure();
    std::optional<ProvenanceScope> provenance;
    if (needsProvenance(this->getOperation()))
      provenance.emplace(this->getOperation());
    std::optional<SmallVector<FuncOp>> functions =
        functionsOf(this->getOperation());
    if (!functions || llvm::any_of(*functions, [&](FuncOp function) {
          return (!IsCheck && failed(expectChecked(function))) ||
                 failed(runOn(function));
        }))
      this->signalPassFailure();
  }
};

template <class Op>
bool holdsAny(Operation *root) {
  return root->walk([](Op) { return mlir::WalkResult::interrupt(); })
      .wasInterrupted();
}

/// Erases the ops whose results nothing needs.
inline void eraseUnusedOps(mlir::Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (mlir::isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (mlir::Region &region : op.getRegions())
      eraseUnusedOps(region.front());
  }
}

/// Visits the function's ops, outer ones first, but not the bodies of
/// composites.
inline mlir::WalkResult
walkProgram(FuncOp function,
            llvm::function_ref<mlir::WalkResult(Operation *)> visit) {
  return function.getBody().walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    mlir::WalkResult result = visit(op);
    return !result.wasInterrupted() && isa<CompositeOp>(op)
               ? mlir::WalkResult::skip()
               : result;
  });
}

enum class Composites : bool { Skip, Enter };

/// The ops of one type, inner ones first. Those in kernels are left out.
template <class Op>
SmallVector<Op> allOps(FuncOp function,
                       Composites composites = Composites::Skip) {
  SmallVector<Op> ops;
  function.walk([&](Op op) {
    if (!isKernel(op->getParentOp()) &&
        (composites == Composites::Enter ||
         !op->template getParentOfType<CompositeOp>()))
      ops.push_back(op);
  });
  return ops;
}

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PROGRAMPASS_H
