// Finds the words of each composite's rule that its body can be split along.
// So a rule only says which dimensions belong together, and no rule can give a
// wrong result.

#include "ProgramPass.h"
#include "weft/Dialect/Library.h"

namespace weft::ir {

#define GEN_PASS_DEF_INFERSPLITS
#include "weft/Transforms/Passes.h.inc"

/// Gradients and layers leave labels and advice, which mean nothing in a body.
static void removeAnnotations(CompositeOp composite) {
  composite.getBody()->walk([](Operation *op) {
    if (!isAnnotation(op))
      return;
    op->getResult(0).replaceAllUsesWith(op->getOperand(0));
    op->erase();
  });
  eraseUnusedOps(*composite.getBody());
}

static void inferSplits(CompositeOp op) {
  NamedRule rule = namedRuleOf(op);
  BoundRule bound =
      *bindRule(rule, op->getOperandTypes(), op->getResultTypes());
  llvm::SetVector<StringRef> words(llvm::from_range, bound.words);
  words.remove_if([](StringRef word) {
    return word == StringRef(NamedRule::Anonymous) ||
           NamedRule::isShifted(word.str());
  });
  // No dimension at all is as good as one that splits.
  if (llvm::is_contained(rule.results[0], NamedRule::Rows))
    words.insert(NamedRule::Rows);
  for (auto [factor, word] : llvm::enumerate(bound.words)) {
    if (!words.contains(word) || canSplit(op, bound, int(factor)))
      continue;
    words.remove(word);
    tally("dimensions of composites that stay whole");
    if (word == NamedRule::Rows && !findLibraryOp(op.getCallee()))
      (mlir::emitWarning(op.getLoc())
       << "'" << op.getCallee()
       << "' cannot be split along '...', since its reference does not treat "
          "those rows independently")
              .attachNote()
          << "help: name the dimensions that it works along, and return a sum "
             "over the rows in at least 32 bits";
  }
  op.setSplitsAttr(mlir::Builder(op).getStrArrayAttr(words.getArrayRef()));
}

namespace {

class InferSplits : public ProgramPass<impl::InferSplitsBase<InferSplits>> {
  bool needsProvenance(ModuleOp) const override { return false; }

  LogicalResult runOn(FuncOp function) override {
    // An inner composite comes first, since an outer one's proof uses its rule.
    for (CompositeOp op : allOps<CompositeOp>(function, Composites::Enter)) {
      removeAnnotations(op);
      inferSplits(op);
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
