// The collectives of per-device code. One over several axes is one op for each.

#include "Tracer.h"
#include "weft/Sharding/HaloPlan.h"
#include "weft/Trace/Math.h"
#include "weft/Trace/PerDevice.h"

namespace weft {
using namespace detail;
using llvm::ArrayRef;
using Result = absl::StatusOr<Expr>;

/// Each of the axes, and its size.
static absl::StatusOr<std::vector<std::pair<AxisNames, int64_t>>>
eachOf(const AxisNames &given) {
  Tracer &tracer = *Tracer::current();
  AxisNames axes = tracer.present({given}).dims[0];
  if (absl::Status status = resolve(axes, tracer.mesh).status(); !status.ok())
    return invalidArgument("it ", status.message());
  std::vector<std::pair<AxisNames, int64_t>> each;
  for (const AxisName &axis : axes.names) {
    // The empty name stands for a shardMap that has failed already.
    if (axis.size != 0 || (!llvm::is_contained(tracer.deviceAxes, axis.name) &&
                           !llvm::is_contained(tracer.deviceAxes, "")))
      return invalidArgument("'", toString(axis),
                             "' is not an axis of a shardMap around this line",
                             "\nhelp: elsewhere, write the program for one "
                             "device, and Weft adds the collectives");
    each.emplace_back(axis.name, sizeOf(*resolve(axis.name, tracer.mesh)));
  }
  return each;
}

/// The type of `x` with `split` cut into `ways` parts, and `join` made of as
/// many.
static absl::StatusOr<mlir::Type> exchanged(Builder &b, Expr x, int64_t ways,
                                            int64_t split, int64_t join) {
  Shape shape = x.shape();
  if (split >= 0 && shape[split] % ways != 0)
    return invalidArgument("cannot split dimension ", split, " of ",
                           toString(ir::typeOf(x)), " ", ways, " ways");
  if (split >= 0)
    shape = shape.with(split, shape[split] / ways);
  if (join >= 0 &&
      std::max(shape.elements(), shape[join]) > Shape::MaxElements / ways)
    return invalidArgument(ways, " times ", toString(ir::typeOf(x)),
                           " is past the limits of a shape");
  return b.typeFor(x.dtype(),
                   join < 0 ? shape : shape.with(join, shape[join] * ways));
}

int64_t axisSize(const AxisNames &axes, Site site) {
  if (!axisIndex(axes, site).ok())
    return 1;
  const Mesh &mesh = Tracer::current()->mesh;
  return sizeOf(*resolve(presentIn(mesh, axes), mesh));
}

Tensor axisIndex(const AxisNames &axes, Site site) {
  return traceOp(
      "axisIndex", {}, site, [&](Builder &b, ArrayRef<Expr>) -> Result {
        WEFT_ASSIGN_OR_RETURN(auto each, eachOf(axes));
        Expr position;
        for (const auto &[axis, size] : each) {
          Expr own = b.make<ir::AxisIndexOp>(b.typeFor(DType::I32, {}), axis);
          position = position ? position * double(size) + own : own;
        }
        return position ? position : b.constant({DType::I32}, 0);
      });
}

Tensor ownCopy(const Tensor &x, const AxisNames &axes, Site site) {
  AttributeTo caller(site);
  return where(axisIndex(axes) >= 0, x, 0).astype(x.dtype());
}

static absl::Status checkCombiner(Combiner combiner, DType dtype) {
  if (combiner == Combiner::Replace ||
      (dtype == DType::Bool && combiner != Combiner::Min &&
       combiner != Combiner::Max))
    return invalidArgument("cannot combine ", toString(dtype), " with ",
                           toString(combiner));
  return absl::OkStatus();
}

Tensor allReduce(const Tensor &x, const AxisNames &axes, Combiner combiner,
                 Site site) {
  return traceOp(
      "allReduce", x, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(auto each, eachOf(axes));
        WEFT_RETURN_IF_ERROR(checkCombiner(combiner, x.dtype()));
        Expr value = in[0];
        for (const auto &[axis, size] : llvm::reverse(each))
          value =
              b.make<ir::AllReduceOp>(value.getType(), value, axis, combiner);
        return value;
      });
}

Tensor allGather(const Tensor &x, const AxisNames &axes, int64_t dim,
                 Site site) {
  return traceOp("allGather", x, site,
                 [&](Builder &b, ArrayRef<Expr> in) -> Result {
                   WEFT_ASSIGN_OR_RETURN(auto each, eachOf(axes));
                   WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
                   Expr value = in[0];
                   for (const auto &[axis, size] : llvm::reverse(each)) {
                     WEFT_ASSIGN_OR_RETURN(mlir::Type type,
                                           exchanged(b, value, size, -1, dim));
                     value = b.make<ir::AllGatherOp>(type, value, axis, dim);
                   }
                   return value;
                 });
}

Tensor reduceScatter(const Tensor &x, const AxisNames &axes, int64_t dim,
                     Site site) {
  return traceOp(
      "reduceScatter", x, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(auto each, eachOf(axes));
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
        WEFT_RETURN_IF_ERROR(checkCombiner(Combiner::Sum, x.dtype()));
        Expr value = in[0];
        for (const auto &[axis, size] : each) {
          WEFT_ASSIGN_OR_RETURN(mlir::Type type,
                                exchanged(b, value, size, dim, -1));
          value = b.make<ir::ReduceScatterOp>(type, value, axis, Combiner::Sum,
                                              dim);
        }
        return value;
      });
}

Tensor allToAll(const Tensor &x, const std::string &axis, int64_t splitDim,
                int64_t joinDim, Site site) {
  return traceOp(
      "allToAll", x, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(auto each, eachOf(axis));
        WEFT_ASSIGN_OR_RETURN(splitDim, normalizeDim(splitDim, x.rank()));
        WEFT_ASSIGN_OR_RETURN(joinDim, normalizeDim(joinDim, x.rank()));
        if (each.empty())
          return in[0];
        WEFT_ASSIGN_OR_RETURN(
            mlir::Type type,
            exchanged(b, in[0], each[0].second, splitDim, joinDim));
        return b.make<ir::AllToAllOp>(type, in[0], AxisNames(axis), splitDim,
                                      joinDim);
      });
}

static Tensor
tracePermute(const char *name, const Tensor &x, const std::string &axis,
             Site site,
             llvm::function_ref<std::vector<int64_t>(int64_t)> sourcesFor) {
  return traceOp(name, x, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
    WEFT_ASSIGN_OR_RETURN(auto each, eachOf(axis));
    if (each.empty()) {
      WEFT_RETURN_IF_ERROR(ir::checkPermutation(sourcesFor(1), 1));
      return in[0];
    }
    std::vector<int64_t> sources = sourcesFor(each[0].second);
    WEFT_RETURN_IF_ERROR(ir::checkPermutation(sources, each[0].second));
    return b.make<ir::PermuteOp>(in[0].getType(), in[0], AxisNames(axis),
                                 AxisNames(axis),
                                 b.getDenseI64ArrayAttr(sources));
  });
}

Tensor permute(const Tensor &x, const std::string &axis,
               const std::vector<int64_t> &sources, Site site) {
  return tracePermute("permute", x, axis, site,
                      [&](int64_t) { return sources; });
}

Tensor passOn(const Tensor &x, const std::string &axis, int64_t distance,
              Site site) {
  return tracePermute("passOn", x, axis, site,
                      [&](int64_t ways) { return rotation(ways, distance); });
}

} // namespace weft
