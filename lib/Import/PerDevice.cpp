// shard_map, as one weft.per_device for each of its axes. Its collectives list
// devices by number, from which their axes are found again.

#include "Annotations.h"
#include "Importer.h"

#include <numeric>

namespace weft::ir::hlo {
namespace {

struct MeshAxis {
  std::string name;
  int64_t size, stride;
};

std::vector<MeshAxis> axesOf(const Mesh &mesh) {
  std::vector<MeshAxis> axes;
  for (int64_t stride = mesh.deviceCount();
       const Mesh::Dimension &axis : mesh.axes())
    axes.push_back({axis.name, axis.size, stride /= axis.size});
  return axes;
}

class Region {
public:
  explicit Region(SourceOp &op)
      : op(op), inputs(specsOf("in_shardings", op.op->getOperands())),
        outputs(specsOf("out_shardings", op.op->getResults())) {}

  Values build() {
    std::vector<MeshAxis> left;
    for (const MeshAxis &axis : axesOf(op.importer.mesh))
      if (llvm::any_of(entriesOf(op.get("manual_axes")), [&](Attribute name) {
            return wordOf(name) == axis.name;
          })) {
        op.expect(!llvm::is_contained(op.importer.deviceAxes, axis.name),
                  "axes that are not manual already");
        if (axis.size > 1)
          left.push_back(axis);
      }
    op.expect(llvm::equal(op.body().back().getOperands(), op.op->getResults(),
                          [](Value part, Value whole) {
                            return shapeOf(part).rank() ==
                                   shapeOf(whole).rank();
                          }),
              "a part for each result");
    return op.ok() ? enter(Values(op.x.begin(), op.x.end()), left) : Values();
  }

private:
  std::vector<PartitionSpec> specsOf(StringRef name, ValueRange values) {
    ArrayRef<Attribute> all = entriesOf(op.get(name));
    // The generic form wraps the list once more.
    if (all.size() == 1 && (entriesOf(all[0]).empty() ||
                            !isa<mlir::StringAttr>(entriesOf(all[0])[0])))
      all = entriesOf(all[0]);
    op.expect(all.size() == values.size(),
              "a sharding for each operand and result");
    std::vector<PartitionSpec> specs;
    for (auto [sharding, value] : llvm::zip(all, values))
      specs.push_back(readSharding(op, sharding, shapeOf(value).rank()).spec);
    return specs;
  }

  static Dims dimsOf(const std::vector<PartitionSpec> &specs,
                     const MeshAxis &axis) {
    return llvm::map_to_vector(
        specs, [&](const PartitionSpec &spec) -> int64_t {
          auto found = llvm::find_if(spec.dims, [&](const AxisNames &axes) {
            return llvm::is_contained(axes.names, AxisName(axis.name));
          });
          return found == spec.dims.end() ? -1 : found - spec.dims.begin();
        });
  }

  /// Whether no dimension has one of `others` before it.
  bool isMajor(const MeshAxis &axis,
               const std::vector<MeshAxis> &others) const {
    for (const PartitionSpec &spec :
         llvm::concat<const PartitionSpec>(inputs, outputs))
      for (const AxisNames &dim : spec.dims)
        if (auto own = llvm::find(dim.names, AxisName(axis.name));
            own != dim.names.end())
          for (const MeshAxis &other : others)
            if (std::find(dim.names.begin(), own, AxisName(other.name)) != own)
              return false;
    return true;
  }

  Values enter(ValueRange wholes, std::vector<MeshAxis> left) {
    if (left.empty())
      return op.run(0, wholes);
    auto major = llvm::find_if(
        left, [&](const MeshAxis &axis) { return isMajor(axis, left); });
    if (major == left.end())
      return op.refuse("a shard_map whose specs put two axes in both orders");
    MeshAxis axis = std::move(*major);
    left.erase(major);
    Dims splits = dimsOf(inputs, axis), joins = dimsOf(outputs, axis);
    SmallVector<Type> parts, joined;
    for (auto [whole, dim] : llvm::zip(wholes, splits)) {
      Shape shape = shapeOf(whole);
      parts.push_back(op.b.typeFor(
          dtypeOf(whole),
          dim < 0 ? shape : shape.with(dim, shape[dim] / axis.size)));
    }
    op.importer.deviceAxes.push_back(axis.name);
    std::unique_ptr body = buildBlock(
        op.b, parts, [&](ValueRange given) { return enter(given, left); });
    op.importer.deviceAxes.pop_back();
    for (auto [part, dim] : llvm::zip(yieldsOf(*body), joins))
      if (Shape shape = shapeOf(part);
          op.expect(dim < 0 || std::max(shape.elements(), shape[dim]) <=
                                   Shape::MaxElements / axis.size,
                    "results within the limits of a shape"))
        joined.push_back(op.b.typeFor(
            dtypeOf(part),
            dim < 0 ? shape : shape.with(dim, shape[dim] * axis.size)));
    if (!op.ok())
      return {};
    auto region = PerDeviceOp::create(op.b, joined, wholes,
                                      AxisNames(axis.name), splits, joins);
    region.getRegion().push_back(body.release());
    return region.getResults();
  }

  SourceOp &op;
  std::vector<PartitionSpec> inputs, outputs;
};

} // namespace

static bool isManual(SourceOp &op, const MeshAxis &axis) {
  return llvm::is_contained(op.importer.deviceAxes, axis.name);
}

static Expr positionAlong(Builder &b, const MeshAxis &axis) {
  return b.make<AxisIndexOp>(b.typeFor(DType::I32, {}), AxisNames(axis.name));
}

/// The axes that each of the op's groups runs along, the major one first.
static std::vector<MeshAxis> groupAxesOf(SourceOp &op) {
  auto groups = llvm::dyn_cast_if_present<mlir::DenseIntElementsAttr>(
      op.get("replica_groups"));
  Dims devices = op.numbers(groups);
  if (!op.expect(groups && groups.getType().getRank() == 2 &&
                     std::ssize(devices) == op.importer.mesh.deviceCount(),
                 "groups that hold every device"))
    return {};
  int64_t members = groups.getType().getDimSize(1);
  std::vector<MeshAxis> all = axesOf(op.importer.mesh), found;
  Dims offsets = {0};
  while (std::ssize(offsets) < members) {
    auto axis = llvm::find_if(all, [&](const MeshAxis &each) {
      return isManual(op, each) &&
             each.stride == devices[offsets.size()] - devices[0];
    });
    if (axis == all.end())
      break;
    for (int64_t i = 0, known = std::ssize(offsets);
         i < known * (axis->size - 1); ++i)
      offsets.push_back(offsets[i] + axis->stride);
    found.insert(found.begin(), *axis);
    all.erase(axis);
  }
  for (int64_t i = 0; i < std::ssize(devices); ++i)
    if (std::ssize(offsets) != members ||
        devices[i] != devices[i - i % members] + offsets[i % members])
      op.refuse("a collective whose groups are not whole axes of a shard_map",
                "use shard_map rather than pmap, with no axis_index_groups");
  return op.ok() ? found : std::vector<MeshAxis>();
}

/// Calls `step` for each operand and axis, with a type that has dimension
/// `split` divided and `join` multiplied.
template <class Step>
static Values collective(SourceOp &op, StringRef splitName, StringRef joinName,
                         Step step) {
  std::vector<MeshAxis> axes = groupAxesOf(op);
  if (splitName.empty())
    std::ranges::reverse(axes);
  else if (!joinName.empty() && axes.size() > 1)
    return op.refuse("an all_to_all over several axes",
                     "exchange over one axis at a time");
  std::optional combiner =
      op.op->getNumRegions() > 0 ? op.combiner() : Combiner::Sum;
  if (!combiner)
    return op.refuse(
        "a collective that is no sum, product, minimum or maximum");
  return llvm::map_to_vector(op.x, [&](Expr x) -> Value {
    int64_t split = splitName.empty()
                        ? -1
                        : op.dim(op.get(splitName), x.shape().rank()),
            join = joinName.empty()
                       ? -1
                       : op.dim(op.get(joinName), x.shape().rank());
    for (const MeshAxis &axis : axes) {
      Shape shape = x.shape();
      if (!op.expect(join < 0 || std::max(shape.elements(), shape[join]) <=
                                     Shape::MaxElements / axis.size,
                     "a result within the limits of a shape"))
        break;
      shape = split < 0 ? shape : shape.with(split, shape[split] / axis.size);
      shape = join < 0 ? shape : shape.with(join, shape[join] * axis.size);
      x = step(op.b.typeFor(x.dtype(), shape), x, AxisNames(axis.name),
               *combiner, split, join);
    }
    return x;
  });
}

/// A device that nothing is sent to gets zeros.
static Values permute(SourceOp &op) {
  Dims pairs = op.numbers(op.get("source_target_pairs"));
  int64_t devices = op.importer.mesh.deviceCount();
  if (!op.expect(pairs.size() % 2 == 0 &&
                     llvm::all_of(pairs,
                                  [&](int64_t device) {
                                    return device >= 0 && device < devices;
                                  }),
                 "pairs of devices"))
    return {};
  for (const MeshAxis &axis : axesOf(op.importer.mesh)) {
    Dims sources(axis.size, -1);
    bool fits = isManual(op, axis);
    for (size_t i = 0; fits && i < pairs.size(); i += 2) {
      int64_t from = pairs[i] / axis.stride % axis.size,
              to = pairs[i + 1] / axis.stride % axis.size;
      fits = pairs[i + 1] - pairs[i] == (to - from) * axis.stride &&
             (sources[to] < 0 || sources[to] == from);
      sources[to] = from;
    }
    if (!fits ||
        std::ssize(pairs) / 2 !=
            (axis.size - llvm::count(sources, -1)) * (devices / axis.size))
      continue;
    Dims receives, idle = otherDims(axis.size, sources);
    for (int64_t &source : sources)
      if (!receives.emplace_back(source >= 0))
        source = idle.pop_back_val();
    AxisNames names(axis.name);
    Expr moved = op.b.make<PermuteOp>(op.x[0].getType(), op.x[0], names, names,
                                      op.b.getDenseI64ArrayAttr(sources));
    if (!llvm::is_contained(receives, 0))
      return {moved};
    Expr isReceiver = op.b.indices(receives)
                          .sliceAt(0, positionAlong(op.b, axis), 1)
                          .reshape({})
                          .to(DType::Bool);
    return {isReceiver.broadcast(moved.shape()).select(moved, moved.filled(0))};
  }
  if (pairs.empty() || op.importer.deviceAxes.empty())
    return {pairs.empty() ? op.x[0].filled(0) : op.x[0]};
  return op.refuse("a ppermute over several axes",
                   "permute over one axis at a time");
}

/// JAX finds an axis's index as id / stride % size. The axes that this drops
/// are left out, or Weft would take the index to differ along them too.
static Values deviceNumber(SourceOp &op) {
  auto onlyUse = [&](Operation *source,
                     StringRef kind) -> std::pair<Operation *, int64_t> {
    Operation *user =
        source && source->hasOneUse() ? *source->user_begin() : nullptr;
    Operation *by = kindOf(user) == kind && user->getNumOperands() == 2
                        ? user->getOperand(1).getDefiningOp()
                        : nullptr;
    Dims value = kindOf(by) == "constant"
                     ? op.numbers(attributeOf(by, {"value"}))
                     : Dims();
    return value.size() == 1 && value[0] > 0 ? std::pair(user, value[0])
                                             : std::pair(nullptr, 0);
  };
  auto [quotient, stride] = onlyUse(op.op, "divide");
  int64_t size = onlyUse(quotient, "remainder").second;
  std::vector<MeshAxis> axes = axesOf(op.importer.mesh);
  if (size == 1 || llvm::any_of(axes, [&](const MeshAxis &axis) {
        return axis.stride == stride && axis.size == size;
      }))
    std::erase_if(axes, [&](const MeshAxis &axis) {
      return axis.stride != stride || axis.size != size;
    });
  Expr number = op.b.constant({DType::I32}, 0);
  for (const MeshAxis &axis : axes) {
    if (axis.size > 1 && !isManual(op, axis))
      return op.refuse("a device's number outside a shard_map over all axes");
    if (axis.size > 1)
      number = number + positionAlong(op.b, axis) * double(axis.stride);
  }
  return {number.to(DType::U32)};
}

void addPerDeviceRules(Rules &rules) {
  auto add = [&](StringRef name, int regions, StringRef split, StringRef join,
                 auto step) {
    rules[name] = {[=](SourceOp &op) {
                     return collective(op, split, join,
                                       [&](const auto &...all) {
                                         return step(op.b, all...);
                                       });
                   },
                   Rule::Any, Rule::Other, Rule::Any, regions};
  };
  using Names = const AxisNames &;
  add("all_reduce", 1, "", "",
      [](Builder &b, Type type, Value x, Names axes, Combiner combiner, int64_t,
         int64_t) { return b.make<AllReduceOp>(type, x, axes, combiner); });
  add("all_gather", 0, "", "all_gather_dim",
      [](Builder &b, Type type, Value x, Names axes, Combiner, int64_t,
         int64_t join) { return b.make<AllGatherOp>(type, x, axes, join); });
  add("reduce_scatter", 1, "scatter_dimension", "",
      [](Builder &b, Type type, Value x, Names axes, Combiner combiner,
         int64_t split, int64_t) {
        return b.make<ReduceScatterOp>(type, x, axes, combiner, split);
      });
  add("all_to_all", 0, "split_dimension", "concat_dimension",
      [](Builder &b, Type type, Value x, Names axes, Combiner, int64_t split,
         int64_t join) {
        return b.make<AllToAllOp>(type, x, axes, split, join);
      });
  rules["collective_permute"] = {permute};
  rules["partition_id"] = {deviceNumber, 0};
  rules["manual_computation"] = {
      [](SourceOp &op) { return Region(op).build(); }, Rule::Any, Rule::Other,
      Rule::Any, 1};
}

} // namespace weft::ir::hlo
