#include "weft/Analysis/OpCosts.h"

#include "weft/Analysis/Materialization.h"
#include "weft/Analysis/OpOrder.h"

namespace weft::ir {

FailureOr<OpCosts> OpCosts::on(const std::string &topology, Location location) {
  absl::StatusOr<Topology> found =
      topology.empty()            ? Topology::nominal(false, 1)
      : topology.starts_with('{') ? Topology::parse(topology)
                                  : Topology::named(topology);
  if (!found.ok())
    return mlir::emitError(location, std::string(found.status().message()));
  if (found->levels.empty())
    found->levels = Topology::nominal(true, 1).levels;
  return OpCosts(*std::move(found));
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

static double bytesOf(ValueRange values) {
  double bytes = 0;
  for (Value value : values)
    bytes += double(typeOf(value).bytes());
  return bytes;
}

template <class Op>
static double productsOf(Op op) {
  return double(shapeOf(op.getQ()).elements()) * double(shapeOf(op.getK())[1]) *
         (op.getCausal() ? 0.5 : 1);
}

double OpCosts::secondsOf(Operation *op, bool isStored) const {
  const Chip &chip = topology.chip;
  double bandwidth = chip.memoryBandwidth * chip.memoryEfficiency,
         read = bytesOf(op->getOperands()), written = bytesOf(op->getResults());
  if (isa<BarrierOp, ReshapeOp, ConstantOp>(op))
    return 0;
  if (op->getNumRegions() > 0) {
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
  if (isCollective(op))
    return chip.collectiveSeconds +
           std::max(read, written) * (isa<AllReduceOp>(op) ? 2 : 1) /
               (topology.levels.back().bandwidth * chip.linkEfficiency);
  if (!isHeavy(op) && !isa<ReduceOp, ScatterOp>(op))
    return isStored ? chip.kernelSeconds + 2.5 * written / bandwidth
                    : 0.05 * written / bandwidth;

  double work = 0;
  if (auto dot = dyn_cast<DotOp>(op)) {
    work = 2 / chip.matmulEfficiency;
    for (const FactorRule::Factor &factor : dot.factorRule().factors)
      work *= double(factor.size);
  } else if (auto attention = dyn_cast<AttentionOp>(op)) {
    work = 4 * productsOf(attention) / chip.attentionEfficiency;
  } else if (auto gradient = dyn_cast<AttentionGradOp>(op)) {
    work = 14 * productsOf(gradient) / chip.attentionEfficiency;
  }
  double rate =
      byteWidth(dtypeOf(op->getOperand(0))) == 2 ? chip.flops : chip.f32Flops;
  return chip.kernelSeconds +
         std::max(work / rate, (read + written) / bandwidth);
}

} // namespace weft::ir
