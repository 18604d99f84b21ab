#include "weft/Analysis/OpCosts.h"

#include "weft/Analysis/Materialization.h"
#include "weft/Dialect/OpFacts.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

FailureOr<OpCosts> OpCosts::on(const std::string &topology, FuncOp function) {
  absl::StatusOr<Topology> found =
      topology.empty()            ? Topology::nominal(false, 1)
      : topology.starts_with('{') ? Topology::parse(topology)
                                  : Topology::named(topology);
  if (!found.ok())
    return mlir::emitError(function.getLoc(),
                           std::string(found.status().message()));
  if (found->levels.empty())
    found->levels = Topology::nominal(true, 1).levels;
  // The machine may stand only for its kind, and have another size.
  const Mesh &mesh = meshOf(function);
  if (found->deviceCount() != mesh.deviceCount())
    found->levels.front().size = mesh.deviceCount();
  OpCosts costs;
  costs.chip = found->chip;
  costs.assignment = DeviceAssignment::inOrder(*found, allAxes(mesh));
  costs.stageAxis = pipelineOf(function).axis;
  return costs;
}

DenseMap<Operation *, double> OpCosts::secondsIn(mlir::Block &block) const {
  DenseMap<Value, Materialization> materializations =
      chooseMaterializations(block);
  DenseMap<Operation *, double> seconds;
  for (Operation &op : block.without_terminator())
    seconds[&op] =
        secondsOf(&op, op.getNumResults() > 0 &&
                           materializations.lookup(op.getResult(0)) >=
                               Materialization::Cached);
  return seconds;
}

double OpCosts::secondsOfRegions(Operation *op) const {
  double longest = 0;
  for (mlir::Region &region : op->getRegions()) {
    DenseMap<Operation *, double> all = secondsIn(region.front());
    double total = 0;
    for (Operation &inner : region.front())
      total += all.lookup(&inner);
    longest = std::max(longest, total);
  }
  auto scan = dyn_cast<ScanOp>(op);
  return longest * double(scan ? scan.getLength() : 1);
}

static Traffic trafficOf(Collective op) {
  Axes axes = resolveIn(op, op.getAxes());
  auto permute = dyn_cast<PermuteOp>(op.getOperation());
  std::optional sources = permute ? permute.getSources() : std::nullopt;
  return {patternOf(op.kind()), axes,
          double(bytesSent(op.kind(), sizeOf(axes),
                           typeOf(op->getOperand(0)).bytes(),
                           sources.value_or(ArrayRef<int64_t>())))};
}

double OpCosts::secondsOf(Operation *op, bool isStored) const {
  if (auto costed = dyn_cast<Costed>(op)) {
    Work work = costed.work();
    work.instructions = instructionsIn(op);
    return weft::secondsOf(work, chip);
  }
  if (auto collective = dyn_cast<Collective>(op))
    return weft::secondsOf(trafficOf(collective), assignment, chip);
  if (isControlFlow(op))
    return secondsOfRegions(op);
  if (!isa<Pointwise, Indexing>(op) || op->hasTrait<trait::ViewLike>() ||
      op->hasTrait<mlir::OpTrait::ConstantLike>())
    return 0;
  // A typical fusion reads one and a half times what it stores. A value that
  // stays in registers adds little to its kernel, and no launch.
  auto bytes = double(typeOf(op->getResult(0)).bytes());
  Work work{.bytes = (isStored ? 2.5 : 0.05) * bytes,
            .instructions = instructionsIn(op)};
  Chip inKernel = chip;
  inKernel.kernelSeconds = 0;
  return weft::secondsOf(work, isStored ? chip : inKernel);
}

} // namespace weft::ir
