#include "weft/Trace/Placement.h"

#include "Tracer.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;

static absl::StatusOr<Sharding>
resolveFor(const Tensor &x, const PartitionSpec &spec, const Mesh &mesh) {
  absl::StatusOr<Sharding> sharding =
      spec.partial.names.empty() ? resolve(spec, mesh, x.rank())
                                 : invalidArgument("cannot be partial");
  if (!sharding.ok())
    return invalidArgument("the sharding of ", toString(x.type()), " ",
                           sharding.status().message());
  return sharding;
}

Tensor constrain(const Tensor &x, const PartitionSpec &given, Site site) {
  return traceOp("constrain", x, site,
                 [&](Builder &b, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                   PartitionSpec spec = Tracer::current()->present(given);
                   WEFT_RETURN_IF_ERROR(
                       resolveFor(x, spec, Tracer::current()->mesh).status());
                   return in[0].apply<ir::ConstraintOp>(
                       b.getAttr<ir::ShardingAttr>(spec));
                 });
}

Tensor constrainLogical(const Tensor &x, const std::vector<std::string> &names,
                        Site site) {
  Tensor checked = x.named(names, site);
  Tracer *tracer = Tracer::current();
  if (!checked.ok() || !tracer || tracer->rules.empty())
    return checked;
  std::vector<const LogicalRule *> applied;
  return constrain(x, applyRules(tracer->rules, names, applied), site);
}

Tensor shardLike(const Tensor &x, const Tensor &model, Site site) {
  return traceOp("shardLike", {x, model}, site,
                 [&](Builder &, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                   if (x.shape() != model.shape())
                     return invalidArgument("expected one shape, but found ",
                                            toString(x.type()), " and ",
                                            toString(model.type()));
                   return in[0].apply<ir::ShardLikeOp>(in[1]);
                 });
}

void endStage(const std::vector<int64_t> &iterations, Site site) {
  if (Tracer *tracer = Tracer::current())
    ir::EndStageOp::create(tracer->builderAt(site), iterations);
}

static absl::StatusOr<DeviceTensor> placeData(const Tensor &x, const Mesh &mesh,
                                              const PartitionSpec &spec,
                                              Runtime &runtime) {
  WEFT_RETURN_IF_ERROR(mesh.validate());
  WEFT_ASSIGN_OR_RETURN(Sharding sharding, resolveFor(x, spec, mesh));
  for (auto [d, axes, size] : llvm::enumerate(sharding.dims, x.shape()))
    if (spec.uneven == Uneven::Reject && size % sizeOf(axes) != 0)
      return invalidArgument(
          "cannot split dimension ", d, " of ", toString(x.type()), " over ",
          toString(spec.dims[d]), "=", sizeOf(axes),
          "\nhelp: leave it whole, or allow padding with padded(...)");
  return placeOn(runtime, x, mesh, sharding);
}

absl::StatusOr<Tensor> place(const Tensor &x, const Mesh &mesh,
                             const PartitionSpec &spec, const Context &context,
                             Site site) {
  if (std::optional error = whyNoData(x, site))
    return statusOf(*error);
  absl::StatusOr placed = placeData(x, mesh, spec, context.runtime());
  if (!placed.ok())
    return locate(placed.status(), site);
  return TensorState{x.type(), *std::move(placed), x.logicalAxes()}.wrap();
}

} // namespace weft
