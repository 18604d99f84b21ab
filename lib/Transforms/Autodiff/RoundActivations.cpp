// Adds the roundings of the forward pass that Precision::roundActivations asks
// for. It runs on the one-device program, so every mesh and target rounds
// alike.

#include "ProgramPass.h"
#include "weft/Dialect/Builder.h"
#include "weft/Transforms/MatmulLayout.h"

namespace weft::ir {

#define GEN_PASS_DEF_ROUNDACTIVATIONS
#include "weft/Transforms/Passes.h.inc"

/// Whether `value` only goes, perhaps scaled or added to, into a 16-bit cast.
static bool endsNarrow(Value value, int reach = 8) {
  return reach > 0 && llvm::all_of(value.getUsers(), [&](Operation *user) {
           if (isa<ConvertOp>(user))
             return byteWidth(dtypeOf(user->getResult(0))) == 2;
           return isa<AddOp, SubOp, MulOp, ReshapeOp, TransposeOp, NameOp,
                      ConstraintOp>(user) &&
                  endsNarrow(user->getResult(0), reach - 1);
         });
}

/// How many of the product's elements each row of its left operand gives.
static int64_t columnsOf(DotOp dot) {
  DotLabels labels = dot.labels();
  int64_t columns = 1;
  for (auto [label, size] : llvm::zip(labels.result, shapeOf(dot)))
    columns *= StringRef(labels.lhs).contains(label) ? 1 : size;
  return columns;
}

/// Rounds the terms of `sum` that have one value for each of its columns.
static void roundBiases(Value sum, int64_t columns, DType dtype) {
  for (Operation *user : llvm::to_vector(sum.getUsers())) {
    if (!isa<AddOp>(user))
      continue;
    for (mlir::OpOperand &term : user->getOpOperands())
      if (auto spread = term.get().getDefiningOp<BroadcastOp>();
          spread && isColumnVector(spread, columns)) {
        Builder b(user);
        term.set(b(spread.getOperand())
                     .to(dtype)
                     .wide()
                     .broadcast(shapeOf(spread), spread.getDims()));
      }
    roundBiases(user->getResult(0), columns, dtype);
  }
}

namespace {

class RoundActivations
    : public ProgramPass<impl::RoundActivationsBase<RoundActivations>> {
  bool needsProvenance(ModuleOp module) const override {
    return module->hasAttr(attr::RoundActivations);
  }

  LogicalResult runOn(FuncOp function) override {
    if (!function->getParentOp()->hasAttr(attr::RoundActivations))
      return success();
    for (DotOp dot : allOps<DotOp>(function)) {
      DType dtype = dtypeOf(dot.getLhs());
      // A gradient may be that of a weight.
      if (!isFloat(dtype) || dtype == dtypeOf(dot) || isBackward(dot) ||
          dot->getParentOfType<CustomVjpOp>())
        continue;
      if (endsNarrow(dot)) {
        roundBiases(dot, columnsOf(dot), dtype);
        continue;
      }
      Builder b(dot);
      b.setInsertionPointAfter(dot);
      Expr narrow = b(dot).to(dtype);
      dot.getResult().replaceAllUsesExcept(narrow.wide(),
                                           narrow.getDefiningOp());
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
