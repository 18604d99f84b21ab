// Warns of sums that are kept in 16 bits. In bf16, 512 ones sum to 256, and an
// average that decays by 0.999 never moves.

#include "Mismatch.h"
#include "ProgramPass.h"

namespace weft::ir {

#define GEN_PASS_DEF_CHECKACCUMULATORS
#include "weft/Transforms/Passes.h.inc"

/// A sum of fewer terms loses about what any other few ops do.
constexpr int64_t ManyIterations = 8;

static Value withoutCasts(Value value) {
  while (llvm::isa_and_present<ConvertOp, ConstraintOp, ShardLikeOp, TapOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

static bool dependsOn(Value value, Value source) {
  llvm::SetVector<Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size() && !reached.contains(source); ++i)
    if (Operation *op = reached[i].getDefiningOp())
      reached.insert_range(inputsOf(op));
  return reached.contains(source);
}

/// Whether `value` is `state`, perhaps decayed by only a few of its roundings.
static bool mostlyKeeps(Value value, Value state) {
  auto product = withoutCasts(value).getDefiningOp<MulOp>();
  if (!product)
    return withoutCasts(value) == state;
  double rounding = dtypeOf(state) == DType::BF16 ? 0x1p-8 : 0x1p-11;
  return llvm::any_of(llvm::seq(2), [&](int side) {
    auto decay = product->getOperand(side).getDefiningOp<ConstantOp>();
    return decay && decay.isSplat() &&
           withoutCasts(product->getOperand(1 - side)) == state &&
           std::abs(1 - decay.getValue()
                            .getSplatValue<mlir::FloatAttr>()
                            .getValueAsDouble()) < 16 * rounding;
  });
}

/// The op that adds to `state` a term which does not depend on it. A residual
/// stream or a parameter has no such op. A weft.name hides one, which is how
/// users accept it.
static Operation *findAccumulation(Value next, Value state) {
  Operation *op = withoutCasts(next).getDefiningOp();
  if (auto select = llvm::dyn_cast_if_present<SelectOp>(op)) {
    Operation *onTrue = findAccumulation(select.getOnTrue(), state);
    return onTrue ? onTrue : findAccumulation(select.getOnFalse(), state);
  }
  if (llvm::isa_and_present<AddOp>(op))
    for (int side : {0, 1})
      if (mostlyKeeps(op->getOperand(side), state) &&
          !dependsOn(op->getOperand(1 - side), state))
        return op;
  return nullptr;
}

namespace {

class CheckAccumulators
    : public ProgramPass<impl::CheckAccumulatorsBase<CheckAccumulators>> {
  bool needsProvenance(ModuleOp) const override { return false; }

  LogicalResult runOn(FuncOp function) override {
    found.clear();
    for (DataFlowOpInterface loop : allOps<DataFlowOpInterface>(function)) {
      auto scan = dyn_cast<ScanOp>(loop.getOperation());
      if (scan ? scan.getLength() < ManyIterations : !isa<WhileOp>(loop))
        continue;
      mlir::Block &body = loop->getRegion(0).front();
      Side carries{"", scan ? scan.getInits() : loop->getOperands(), loop};
      for (size_t i = 0; i < carries.values.size(); ++i)
        check(yieldsOf(body)[i], body.getArgument(i), carries.pathOf(i));
    }
    for (Port port : Port::resultsOf(function))
      if (std::optional like = port.getIndex(attr::Like))
        check(port.value(), function.getArgument(*like),
              Port::argument(function, *like).name());

    for (auto &[op, paths] : llvm::make_second_range(found)) {
      mlir::InFlightDiagnostic warning = mlir::emitWarning(op->getLoc());
      warning << "a running sum or average is kept in 16 bits, which lose "
                 "small terms: "
              << listPaths(paths);
      attachPaths(warning, &getContext(), paths);
      warning.attachNote()
          << "help: keep it in f32, or accept the loss with acceptRounding";
    }
    ModuleOp module = getOperation();
    if (std::optional<DType> narrow = reductionTypeOf(module);
        narrow && !allOps<GradOp>(function).empty() &&
        (meshOf(module).deviceCount() > 1 ||
         module->hasAttr(attr::Microbatches)))
      (mlir::emitWarning(
           module.getLoc(),
           "gradients are summed over devices and microbatches in ")
       << toString(*narrow))
              .attachNote()
          << "help: set Precision::reduction to f32, or accept the loss with "
             "Warnings::Ignore";
    return success();
  }

  void check(Value next, Value state, const std::string &path) {
    if (accumulatorOf(dtypeOf(state)) == dtypeOf(state))
      return;
    if (Operation *sum = findAccumulation(next, state))
      found
          .insert({sum->getLoc()->findInstanceOf<mlir::FileLineColLoc>(),
                   {sum, {}}})
          .first->second.second.push_back(path);
  }

  llvm::MapVector<Attribute, std::pair<Operation *, std::vector<std::string>>>
      found;
};

} // namespace
} // namespace weft::ir
