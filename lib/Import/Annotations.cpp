// The ops that change no value: constraints and barriers.

#include "Importer.h"
#include "Meshes.h"
#include "Syntax.h"

namespace weft::ir::hlo {

/// JAX has done with gradients, so pins need not hold those too. Unreduced axes
/// are left out, since Weft delays sums by itself.
static Values constrain(SourceOp &op) {
  ArrayRef<Attribute> unnamed = entriesOf(op.get(Unnamed));
  SourceSharding sharding =
      readSharding(op, unnamed.empty() ? op.get("sharding") : unnamed[0],
                   op.op->getOperand(0));
  std::optional spec = translate(op, sharding);
  Expr value = op.x[0];
  if (!spec || !op.ok() || spec->dims.empty() ||
      op.importer.mesh.deviceCount() == 1)
    return {value};
  // XLA pads what a constraint does not divide.
  if (!sharding.isOpen && sharding.unreduced.empty())
    return {
        value.apply<ConstraintOp>(op.b.getAttr<ShardingAttr>(padded(*spec)))};
  for (auto [d, axes] : llvm::enumerate(spec->dims))
    if (!axes.names.empty())
      value = value.apply<PinOp>(axes, int64_t(d));
  return {value};
}

static Values barrier(SourceOp &op) {
  if (op.x.empty())
    return {};
  Values inputs(op.x.begin(), op.x.end());
  auto made = BarrierOp::create(op.b, ValueRange(inputs).getTypes(), inputs);
  // Most are those of a remat, which come just before its second pass.
  if (!isInTransform(op.op->getLoc(), "jit"))
    made->setAttr(attr::Phase, op.b.getStringAttr(BackwardPhase));
  return made.getResults();
}

void addAnnotationRules(Rules &rules) {
  rules["sharding_constraint"] = rules["reshard"] = {constrain, 1, Rule::Moves};
  rules["optimization_barrier"] = {barrier, Rule::Any, Rule::Other, Rule::Any};
}

} // namespace weft::ir::hlo
