// Traces a shardMap as one weft.per_device for each of its axes, the major one
// outermost.

#include "RegionOp.h"
#include "weft/Trace/PerDevice.h"

namespace weft::detail {
using namespace ir;

namespace {

class ShardMap {
public:
  ShardMap(const ShardMapOptions &options, const FlatTree &arguments,
           const Region &body, Site site)
      : options(options), arguments(arguments), body(body), site(site),
        tracer(Tracer::current()) {}

  void trace(size_t argumentCount) {
    if (tracer)
      error = chooseAxes(argumentCount);
    if (tracer && error.ok() && axes.empty())
      body();
    else
      traceFrom(0);
  }

private:
  absl::Status chooseAxes(size_t argumentCount) {
    if (!options.names.empty() && options.names.size() != argumentCount)
      return invalidArgument("expected a name for each of the ", argumentCount,
                             " arguments, but found ", options.names.size());
    llvm::copy_if(
        options.axes, std::back_inserter(axes),
        [&](const std::string &axis) { return !tracer->ignores(axis); });
    for (const Mesh::Dimension &axis : tracer->mesh.axes())
      if (options.axes.empty() && axis.name != tracer->stageAxis &&
          !llvm::is_contained(tracer->deviceAxes, axis.name))
        axes.push_back(axis.name);
    if (axes.empty() && tracer->absentAxes == AbsentAxes::AreErrors)
      return invalidArgument("there is no mesh axis to map over");
    AxisNames all;
    for (const std::string &axis :
         llvm::concat<const std::string>(tracer->deviceAxes, axes))
      all.names.emplace_back(axis);
    if (absl::Status status = resolve(all, tracer->mesh).status(); !status.ok())
      return invalidArgument("it ", status.message());
    return absl::OkStatus();
  }

  /// The dimension of the leaf that `axis` splits, or -1.
  absl::StatusOr<int64_t> dimOf(const Leaf &leaf, const std::string &axis) {
    auto rule = llvm::find_if(options.shardings, [&](const PathRule &r) {
      return matchesPattern(r.pattern, leaf.path);
    });
    if (rule == options.shardings.end())
      return -1;
    auto refuse = [&](const auto &...why) {
      return invalidArgument("the sharding of '", leaf.path, "', ",
                             toString(leaf.tensor->type()), ", ", why...);
    };
    PartitionSpec spec = tracer->present(rule->spec);
    if (absl::Status status =
            resolve(spec, tracer->mesh, leaf.tensor->rank()).status();
        !status.ok())
      return refuse(status.message());
    int64_t dim = -1;
    for (auto [d, names] : llvm::enumerate(spec.dims)) {
      auto next = axes.begin();
      for (const AxisName &name : names.names) {
        next = std::ranges::find(next, axes.end(), name.name);
        if (next == axes.end() || name.size != 0)
          return refuse("must use only the whole axes ",
                        absl::StrJoin(axes, ", "),
                        ", in that order within a dimension");
        dim = name.name == axis ? int64_t(d) : dim;
      }
    }
    return dim;
  }

  /// Where each leaf is split over the axis, and its type on the other side of
  /// the region's edge.
  std::pair<Dims, SmallVector<Type>> cross(RegionOp &op, const FlatTree &tree,
                                           const std::string &axis,
                                           bool inward) {
    Dims dims;
    SmallVector<Type> types;
    for (const Leaf &leaf : op.ok() ? tree.leaves : std::vector<Leaf>()) {
      absl::StatusOr dim = dimOf(leaf, axis);
      TensorType type = leaf.tensor->type();
      int64_t ways =
          tracer->mesh.axes()[tracer->mesh.find(axis).value_or(0)].size;
      if (!dim.ok())
        op.fail(std::string(dim.status().message()));
      else if (*dim >= 0 && inward && type.shape[*dim] % ways != 0)
        op.fail(absl::StrCat("cannot split dimension ", *dim, " of '",
                             leaf.path, "', ", toString(type), ", over ", axis,
                             "=", ways,
                             "\nhelp: per-device code would see padding, so "
                             "pad the tensor yourself"));
      else if (*dim >= 0 && !inward &&
               type.shape.elements() > Shape::MaxElements / ways)
        op.fail("the whole of '" + leaf.path +
                "' is past the limits of a shape");
      else if (*dim >= 0)
        type.shape = type.shape.with(*dim, inward ? type.shape[*dim] / ways
                                                  : type.shape[*dim] * ways);
      dims.push_back(dim.value_or(-1));
      types.push_back(op.builder().typeFor(type.dtype, type.shape));
    }
    return {dims, types};
  }

  void checkPatterns(RegionOp &op) const {
    for (const PathRule &rule : options.shardings) {
      auto matches = [&](const Leaf &leaf) {
        return matchesPattern(rule.pattern, leaf.path);
      };
      if (llvm::none_of(arguments.leaves, matches) &&
          llvm::none_of(result.leaves, matches))
        op.fail("the pattern '" + rule.pattern +
                "' matches no argument or result");
    }
  }

  void traceFrom(size_t level) {
    RegionOp op("shardMap", site);
    if (!error.ok())
      op.fail(std::string(error.message()));
    std::string axis = op.ok() ? axes[level] : "";
    Values inputs = op.use(arguments);
    auto [splits, parts] = cross(op, arguments, axis, /*inward=*/true);
    std::unique_ptr block = op.trace(parts, [&](ValueRange given) {
      op.fill(arguments, given);
      if (tracer)
        tracer->deviceAxes.push_back(axis);
      if (op.ok() && level + 1 < axes.size())
        traceFrom(level + 1);
      else
        result = body();
      if (tracer)
        tracer->deviceAxes.pop_back();
      return op.use(result);
    });
    checkPatterns(op);
    auto [joins, wholes] = cross(op, result, axis, /*inward=*/false);
    op.fill(result, op.finish(block, [&](Builder &b) {
      named(&block->back(), result);
      return named(PerDeviceOp::create(b, wholes, inputs, AxisNames(axis),
                                       splits, joins),
                   arguments);
    }));
  }

  const ShardMapOptions &options;
  const FlatTree &arguments;
  const Region &body;
  Site site;
  Tracer *tracer;
  std::vector<std::string> axes;
  absl::Status error;
  FlatTree result;
};

} // namespace

void traceShardMap(const ShardMapOptions &options, size_t argumentCount,
                   const FlatTree &arguments, const Region &body, Site site) {
  ShardMap(options, arguments, body, site).trace(argumentCount);
}

} // namespace weft::detail
