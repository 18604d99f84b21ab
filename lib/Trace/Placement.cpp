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

MeshUse MeshUse::current() {
  Tracer *tracer = Tracer::current();
  if (!tracer || !tracer->deviceAxes.empty())
    return {};
  const Mesh &mesh = tracer->mesh;
  MeshUse use{mesh, presentIn(mesh, tracer->batchAxes),
              presentIn(mesh, tracer->sequenceAxes),
              presentIn(mesh, AxisNames(tracer->stageAxis)), tracer->rules};
  if (!tracer->autoShard)
    return use;
  for (const Mesh::Dimension &axis : mesh.axes())
    use.spare.names.emplace_back(axis.name);
  std::vector taken = {use.batch, use.sequence, use.stage};
  for (const LogicalRule &rule : use.rules)
    taken.push_back(rule.axes);
  for (const AxisNames &axes : taken)
    for (const AxisName &axis : axes.names)
      std::erase(use.spare.names, AxisName(axis.name));
  return use;
}

int64_t MeshUse::sizeOf(const AxisNames &axes) const {
  return weft::sizeOf(resolve(axes, mesh).value_or(Axes()));
}

PartitionSpec MeshUse::specFor(const std::vector<std::string> &names) const {
  std::vector<const LogicalRule *> applied;
  PartitionSpec spec = presentIn(mesh, applyRules(rules, names, applied));
  spec.dims.resize(names.size());
  return spec;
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

/// Whether each device needs only the rows of its own process.
static bool staysLocal(const Sharding &sharding, const Shape &whole,
                       int64_t devices, int processes) {
  int64_t each = whole[0] / processes;
  return devices % processes == 0 &&
         llvm::all_of(llvm::seq(devices), [&](int64_t device) {
           Box box = sharding.boxOf(whole, device);
           int64_t first = device / (devices / processes) * each;
           return box.start[0] >= first &&
                  box.start[0] + box.shape[0] <= first + each;
         });
}

static absl::StatusOr<Tensor> joinRows(const Tensor &rows, const Mesh &mesh,
                                       const PartitionSpec &spec,
                                       Processes &processes) {
  const std::string purpose = "joining the processes' rows";
  WEFT_RETURN_IF_ERROR(mesh.validate());
  WEFT_ASSIGN_OR_RETURN(std::vector types,
                        processes.allGather(purpose, toString(rows.type())));
  if (auto other = llvm::find_if(
          types, [&](const std::string &type) { return type != types[0]; });
      other != types.end())
    return invalidArgument("process 0 has the rows ", types[0],
                           ", but process ", other - types.begin(), " has ",
                           *other, "\nhelp: give each as many, of one type");
  if (rows.rank() == 0)
    return invalidArgument("expected rows, but found ", types[0]);
  WEFT_ASSIGN_OR_RETURN(Sharding sharding, resolveFor(rows, spec, mesh));
  int64_t each = rows.shape()[0];
  TensorType type{rows.dtype(), rows.shape().with(0, each * processes.count())};
  if (staysLocal(sharding, type.shape, mesh.deviceCount(), processes.count()))
    return Tensor::deferred(type,
                            [rows, first = each * processes.rank()](Box box) {
                              box.start[0] -= first;
                              return rows.read(box);
                            });

  WEFT_ASSIGN_OR_RETURN(HostTensor own, rows.toHost());
  WEFT_ASSIGN_OR_RETURN(
      std::vector parts,
      processes.allGather(purpose,
                          {reinterpret_cast<const char *>(own.bytes().data()),
                           own.bytes().size()}));
  HostTensor whole(type);
  auto *next = reinterpret_cast<char *>(whole.bytes().data());
  for (const std::string &part : parts)
    next += part.copy(next, part.size());
  return Tensor(std::move(whole));
}

absl::StatusOr<Tensor> placeRows(const Tensor &rows, const Mesh &mesh,
                                 const PartitionSpec &spec,
                                 const Context &context, Site site) {
  if (std::optional error = whyNoData(rows, site))
    return statusOf(*error);
  absl::StatusOr whole = joinRows(rows, mesh, spec, context.processes());
  if (!whole.ok())
    return locate(whole.status(), site);
  return place(whole->named(rows.logicalAxes()), mesh, spec, context, site);
}

} // namespace weft
