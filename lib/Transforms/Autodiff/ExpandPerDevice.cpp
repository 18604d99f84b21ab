// Checks each weft.per_device, and replaces it with a global program in which a
// value that differs between devices has a first dimension of devices:
//
//   all_reduce(x * w)     becomes     reduce(x[device, ...] * w, dims [0])
//
// That dimension is pinned to the axis, so each device computes what was
// written for it. Gradients, microbatches and the interpreter then need no
// rules of their own for such code.

#include "Checks/Mismatch.h"
#include "ExpandTransforms.h"
#include "ProgramPass.h"
#include "Vectorize.h"

namespace weft::ir {
#define GEN_PASS_DEF_EXPANDPERDEVICE
#include "weft/Transforms/Passes.h.inc"

namespace {

class Checker {
public:
  Checker(PerDeviceOp region, const UniformityAnalysis &uniformity)
      : region(region), uniformity(uniformity),
        axis(toString(region.getAxes())) {}

  LogicalResult run() {
    region.getBody()->walk([&](Operation *op) {
      checkAxes(op);
      if ((uniformity.usesAxis(op) && !isa<AxisIndexOp>(op)) ||
          sumsOverDevices(op))
        checkCollective(op);
    });
    checkResults();
    return success(isValid);
  }

private:
  mlir::InFlightDiagnostic error(Location location) {
    isValid = false;
    return mlir::emitError(location);
  }

  void explain(mlir::InFlightDiagnostic &diagnostic, Value value) const {
    Value origin = uniformity.originOf(value);
    auto argument = dyn_cast<mlir::BlockArgument>(origin);
    mlir::Diagnostic &note = diagnostic.attachNote(origin.getLoc())
                             << "it depends on ";
    if (argument)
      note << "'"
           << Side{"", region->getOperands(), region}.pathOf(
                  argument.getArgNumber())
           << "', which is split";
    else
      note << "this " << origin.getDefiningOp()->getName().stripDialect();
  }

  /// A gradient of values that differ, by one that does not, is such a sum.
  bool sumsOverDevices(Operation *op) const {
    auto varies = [&](Value value) { return uniformity.varies(value); };
    auto grad = dyn_cast<GradOp>(op);
    return grad && !llvm::all_of(grad.getInputs(), varies) &&
           llvm::any_of(grad->getOperands(), varies);
  }

  void checkAxes(Operation *op) {
    if (auto permute = dyn_cast<PermuteOp>(op);
        permute && uniformity.usesAxis(op)) {
      std::optional sources = permute.getSources();
      if (sources && !checkPermutation(*sources, std::ssize(*sources)).ok())
        error(op->getLoc())
            << "a per-device permute must send to each position once";
    }
    auto constraint = dyn_cast<ConstraintOp>(op);
    auto pin = dyn_cast<PinOp>(op);
    Axes used = constraint ? resolveIn(op, constraint.getSharding(),
                                       shapeOf(constraint).rank())
                                 .usedAxes()
                : pin      ? resolveIn(op, pin.getAxes())
                           : Axes();
    if (isValid && overlap(used, resolveIn(region, region.getAxes())))
      (error(op->getLoc()) << "cannot split a value over '" << axis
                           << "' here: it is already one device's part")
              .attachNote()
          << "help: leave '" << axis << "' out, here or of the shardMap's axes";
  }

  void checkCollective(Operation *op) {
    for (Operation *outer = op->getParentOp(); outer != region;
         outer = outer->getParentOp()) {
      Value control = uniformity.varyingControlOf(outer);
      if (!control)
        continue;
      bool isLoop = isa<WhileOp>(outer);
      mlir::InFlightDiagnostic diagnostic = error(op->getLoc());
      diagnostic << "this "
                 << (isa<GradOp>(op) ? "gradient's sum"
                                     : op->getName().stripDialect())
                 << " over '" << axis << "' is under a "
                 << (isLoop ? "loop" : "branch")
                 << " that those devices may not agree on";
      diagnostic.attachNote(outer->getLoc())
          << "this condition differs between them";
      explain(diagnostic, control);
      diagnostic.attachNote()
          << (isa<GradOp>(op) ? "help: move it out, or differentiate by "
                                "ownCopy of the input"
                              : "help: move the collective out, or agree on "
                                "the condition first with allReduce");
      return;
    }
    auto sum = dyn_cast<AllReduceOp>(op);
    auto scatter = dyn_cast<ReduceScatterOp>(op);
    if (((sum && sum.getCombiner() == Combiner::Sum) ||
         (scatter && scatter.getCombiner() == Combiner::Sum)) &&
        !uniformity.varies(op->getOperand(0)) &&
        sizeOf(resolveIn(region, region.getAxes())) > 1)
      (mlir::emitWarning(
           op->getLoc(),
           "this sums a value that is the same on every device along '")
       << axis << "'")
              .attachNote()
          << "help: a gradient by a replicated value is summed already; to "
             "scale a value, use axisSize";
  }

  void checkResults() {
    Operation &yield = region.getBody()->back();
    std::vector<std::string> paths;
    Value first;
    for (auto [i, value, dim] :
         llvm::enumerate(yield.getOperands(), region.getJoins()))
      if (dim < 0 && uniformity.varies(value)) {
        paths.push_back(Side{"", yield.getOperands(), &yield}.pathOf(i));
        first = first ? first : value;
      }
    if (!first)
      return;
    mlir::InFlightDiagnostic diagnostic = error(region.getLoc());
    diagnostic << "a result that is declared replicated may differ along '"
               << axis << "': " << listPaths(paths);
    attachPaths(diagnostic, region.getContext(), paths);
    explain(diagnostic, first);
    diagnostic.attachNote() << "help: give it a sharding with '" << axis
                            << "', or combine it with allReduce or allGather";
  }

  PerDeviceOp region;
  const UniformityAnalysis &uniformity;
  std::string axis;
  bool isValid = true;
};

} // namespace

static LogicalResult expand(PerDeviceOp op) {
  mlir::Block &body = *op.getBody();
  Values parts;
  for (auto [argument, dim] : llvm::zip(body.getArguments(), op.getSplits()))
    if (dim >= 0)
      parts.push_back(argument);
  UniformityAnalysis uniformity(body, parts, op.getAxes());
  if (failed(Checker(op, uniformity).run()))
    return failure();

  Vectorizer b(op, sizeOf(resolveIn(op, op.getAxes())), uniformity,
               op.getAxes());
  auto replicated = [&](Value value) {
    return b(value).apply<PinOp>(b.axes, -1);
  };
  for (Value capture : capturesOf(op))
    if (!capture.getDefiningOp<ConstantOp>())
      b.shared.map(capture, replicated(capture));
  for (auto [argument, input, dim] :
       llvm::zip(body.getArguments(), op.getInputs(), op.getSplits()))
    b.bind(argument, dim < 0 ? replicated(input) : b.scatter(b(input), dim));
  b.run(body);
  b.setLoc(op.getLoc());
  for (auto [result, yield, dim] :
       llvm::zip(op.getResults(), yieldsOf(body), op.getJoins()))
    result.replaceAllUsesWith(
        dim < 0 ? replicated(b.asIs(yield))
                : b.join(b.batched(yield).apply<PinOp>(b.axes, 0), dim));
  op.erase();
  return failure(b.hasFailed);
}

namespace {
class ExpandPerDevice
    : public ProgramPass<impl::ExpandPerDeviceBase<ExpandPerDevice>> {
  bool needsProvenance(ModuleOp module) const override {
    return holdsAny<PerDeviceOp>(module);
  }

  LogicalResult runOn(FuncOp function) override {
    // A gradient in a composite's body is one device's own. Expanded later, it
    // would be summed over the devices.
    for (CompositeOp op : allOps<CompositeOp>(function))
      if (op->getParentOfType<PerDeviceOp>() &&
          failed(expandTransforms(*op.getBody())))
        return failure();
    return success(
        llvm::all_of(allOps<PerDeviceOp>(function),
                     [](PerDeviceOp op) { return succeeded(expand(op)); }));
  }
};
} // namespace
} // namespace weft::ir
