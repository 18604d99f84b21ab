// Finds each softmax of a product, and makes it attention if it is that.

#include "AttentionBuilder.h"
#include "ProgramPass.h"
#include "weft/Dialect/Diagnostics.h"

namespace weft::ir {

#define GEN_PASS_DEF_RAISEATTENTION
#include "weft/Transforms/Passes.h.inc"

/// The dots of its block that `exp` comes from element by element, nearest
/// first.
static SmallVector<DotOp> productsBehind(ExpOp exp) {
  constexpr size_t MaxOps = 64;
  SmallVector<DotOp> dots;
  llvm::SetVector<Operation *> reached;
  reached.insert(exp);
  for (size_t i = 0; i < std::min(reached.size(), MaxOps); ++i)
    if (auto dot = dyn_cast<DotOp>(reached[i]))
      dots.push_back(dot);
    else if (isa<Pointwise, ReshapeOp, TransposeOp, ConstraintOp, PinOp>(
                 reached[i]))
      for (Value operand : reached[i]->getOperands())
        if (Operation *source = operand.getDefiningOp();
            source && source->getBlock() == exp->getBlock())
          reached.insert(source);
  return dots;
}

/// Returns why attention around `exp` must stay as it is, or null.
static OriginAttr raise(ExpOp exp) {
  OriginAttr obstacle;
  for (DotOp dot : productsBehind(exp))
    for (unsigned keySide : {1, 0}) {
      std::optional found = spelled::analyze(dot, keySide, exp);
      if (found && found->obstacle.empty()) {
        spelled::replace(*found);
        return {};
      }
      if (auto [file, line, column] = toSource(dot.getLoc());
          found && !obstacle)
        obstacle = OriginAttr::get(exp.getContext(), found->obstacle, file,
                                   line, column);
    }
  return obstacle;
}

namespace {

class RaiseAttention
    : public ProgramPass<impl::RaiseAttentionBase<RaiseAttention>> {
  bool needsProvenance(ModuleOp module) const override {
    return module->hasAttr(attr::RaiseAttention);
  }

  LogicalResult runOn(FuncOp function) override {
    ModuleOp module = getOperation();
    if (!module->removeAttr(attr::RaiseAttention))
      return success();
    llvm::SetVector<Attribute> obstacles;
    for (ExpOp exp : allOps<ExpOp>(function))
      if (OriginAttr obstacle = raise(exp))
        obstacles.insert(obstacle);
    eraseUnusedOps(function.front());
    if (!obstacles.empty())
      module->setAttr(
          attr::Unfused,
          mlir::ArrayAttr::get(&getContext(), obstacles.getArrayRef()));
    return success();
  }
};

} // namespace
} // namespace weft::ir
