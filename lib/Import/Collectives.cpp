// The collectives in a shard_map. They list devices by number, from which their
// axes are found again. Where the lists are no whole axes, as with
// axis_index_groups, each device gathers from all and picks its own group.

#include "Importer.h"

namespace weft::ir::hlo {
namespace {

/// The major one first.
using ManualAxes = std::vector<ManualAxis>;

/// The devices along some axes, by their positions along those.
class Neighbours {
public:
  /// Takes the axes along which any device differs from one that it lists.
  Neighbours(SourceOp &op, ArrayRef<Dims> lists) : b(op.b) {
    for (const ManualAxis &axis : op.importer.manualAxes)
      if (llvm::any_of(llvm::enumerate(lists), [&](const auto &own) {
            return llvm::any_of(own.value(), [&](int64_t other) {
              return axis.positionOf(other) !=
                     axis.positionOf(int64_t(own.index()));
            });
          }))
        axes.push_back(axis);
    if (!tabulate(lists)) {
      axes = op.importer.manualAxes;
      if (!tabulate(lists))
        op.refuse("a collective over devices that no shard_map spans",
                  "use shard_map rather than pmap");
    }
  }

  /// What the devices on this one's list hold, along a new first dimension.
  Expr collect(Expr x) const {
    Shape shape = x.shape();
    x = x.reshape(splice(shape, 0, 0, 1));
    for (const ManualAxis &axis : llvm::reverse(axes))
      x = b.make<AllGatherOp>(
          b.typeFor(x.dtype(), x.shape().with(0, x.shape()[0] * axis.size)), x,
          axis.names, 0);
    Dims all;
    for (Dims list : table) {
      list.resize(width);
      all.append(list);
    }
    Expr own = b.indices(all).sliceAt(0, position() * double(width), width);
    return b.make<GatherOp>(b.typeFor(x.dtype(), x.shape().with(0, width)), x,
                            ValueRange(own), Dims{0}, Dims());
  }

  /// An i32 scalar: `of` this device's list and position.
  Expr lookUp(llvm::function_ref<int64_t(const Dims &, int64_t)> of) const {
    Dims values;
    for (const Dims &list : table)
      values.push_back(of(list, std::ssize(values)));
    return b.indices(values).sliceAt(0, position(), 1).reshape({});
  }

private:
  Expr position() const {
    Expr sum = b.constant({DType::I32}, 0);
    for (const ManualAxis &axis : axes)
      sum = sum * double(axis.size) + axis.position(b);
    return sum;
  }

  /// A device's position, and its number less what the axes add to that.
  std::pair<int64_t, int64_t> locate(int64_t device) const {
    int64_t position = 0, rest = device;
    for (const ManualAxis &axis : axes) {
      position = position * axis.size + axis.positionOf(device);
      rest -= axis.positionOf(device) * axis.stride;
    }
    return {position, rest};
  }

  /// Returns false if the lists leave the axes, or depend on others.
  bool tabulate(ArrayRef<Dims> lists) {
    table.clear();
    for (auto [device, list] : llvm::enumerate(lists)) {
      auto [position, rest] = locate(int64_t(device));
      Dims positions;
      for (int64_t other : list) {
        if (locate(other).second != rest)
          return false;
        positions.push_back(locate(other).first);
      }
      table.resize(std::max<size_t>(table.size(), position + 1));
      width = std::max(width, std::ssize(list));
      if (rest == 0)
        table[position] = positions;
      else if (table[position] != positions)
        return false;
    }
    return true;
  }

  Builder &b;
  ManualAxes axes;
  SmallVector<Dims> table;
  int64_t width = 1;
};

/// Splits and joins the dimensions that are not -1. With a combiner, it
/// reduces.
struct Exchange {
  std::optional<Combiner> combiner;
  int64_t split = -1, join = -1;

  Shape shapeAfter(Shape shape, int64_t ways) const {
    shape = split < 0 ? shape : shape.with(split, shape[split] / ways);
    return join < 0 ? shape : shape.with(join, shape[join] * ways);
  }
};

} // namespace

/// The axes that each group runs along, if the groups are whole axes.
static std::optional<ManualAxes> axesOf(ArrayRef<int64_t> devices,
                                        int64_t members, ManualAxes all) {
  ManualAxes found;
  Dims offsets = {0};
  while (std::ssize(offsets) < members) {
    auto axis = std::ranges::find(all, devices[offsets.size()] - devices[0],
                                  &ManualAxis::stride);
    if (axis == all.end())
      return std::nullopt;
    for (int64_t i = 0, known = std::ssize(offsets);
         i < known * (axis->size - 1); ++i)
      offsets.push_back(offsets[i] + axis->stride);
    found.insert(found.begin(), *axis);
    all.erase(axis);
  }
  for (int64_t i = 0; i < std::ssize(devices); ++i)
    if (std::ssize(offsets) != members ||
        devices[i] != devices[i - i % members] + offsets[i % members])
      return std::nullopt;
  return found;
}

/// Gives each axis a leading dimension to exchange, so that what arrives lies
/// in the order of the senders.
static Expr allToAll(Builder &b, Expr x, const ManualAxes &axes,
                     const Exchange &how, int64_t ways) {
  Shape given = x.shape();
  x = x.reshape(splice(given, how.split, 1, {ways, given[how.split] / ways}))
          .move(how.split, 0);
  Shape slices = x.shape();
  x = x.reshape(splice(
      slices, 0, 1, llvm::map_to_vector(axes, std::mem_fn(&ManualAxis::size))));
  for (auto [d, axis] : llvm::enumerate(axes))
    x = b.make<AllToAllOp>(x.getType(), x, axis.names, d, d);
  return x.reshape(slices)
      .move(0, how.join)
      .reshape(how.shapeAfter(given, ways));
}

static Expr exchangeAlong(Builder &b, Expr x, ManualAxes axes,
                          const Exchange &how, int64_t ways) {
  if (how.split >= 0 && how.join >= 0 && axes.size() > 1)
    return allToAll(b, x, axes, how, ways);
  if (how.split < 0)
    std::ranges::reverse(axes);
  for (const auto &[name, size, stride, names] : axes) {
    Type type = b.typeFor(x.dtype(), how.shapeAfter(x.shape(), size));
    if (!how.combiner)
      x = how.split < 0
              ? b.make<AllGatherOp>(type, x, names, how.join)
              : b.make<AllToAllOp>(type, x, names, how.split, how.join);
    else
      x = how.split < 0 ? b.make<AllReduceOp>(type, x, names, *how.combiner)
                        : b.make<ReduceScatterOp>(type, x, names, *how.combiner,
                                                  how.split);
  }
  return x;
}

static Expr exchangeAmong(const Neighbours &group, Expr x, const Exchange &how,
                          int64_t ways) {
  Expr all = group.collect(x);
  if (how.split >= 0) {
    int64_t size = x.shape()[how.split] / ways;
    Expr start = group.lookUp([&](const Dims &list, int64_t own) {
      return (llvm::find(list, own) - list.begin()) * size;
    });
    all = all.sliceAt(how.split + 1, start, size);
  }
  return how.combiner
             ? all.reduce(*how.combiner, 0).to(x.dtype())
             : all.move(0, how.join).reshape(how.shapeAfter(x.shape(), ways));
}

static Values collective(SourceOp &op, StringRef splitName,
                         StringRef joinName) {
  auto groups = llvm::dyn_cast_if_present<mlir::DenseIntElementsAttr>(
      op.get("replica_groups"));
  Dims devices = op.numbers(groups);
  int64_t count = op.importer.manualMesh.deviceCount();
  if (!op.expect(groups && groups.getType().getRank() == 2 &&
                     checkPermutation(devices, count).ok(),
                 "groups that hold every device"))
    return {};
  Exchange how;
  if (op.op->getNumRegions() > 0) {
    how.combiner = op.combiner();
    if (!how.combiner)
      return op.refuse(
          "a collective that is no sum, product, minimum or maximum");
  }
  int64_t ways = groups.getType().getDimSize(1);
  std::optional axes = axesOf(devices, ways, op.importer.manualAxes);
  std::optional<Neighbours> group;
  if (!axes) {
    SmallVector<Dims> lists(count);
    for (int64_t i = 0; i < count; ++i)
      lists[devices[i]] = Dims(ArrayRef(devices).slice(i - i % ways, ways));
    group.emplace(op, lists);
  }
  return llvm::map_to_vector(op.x, [&](Expr x) -> Value {
    Shape shape = x.shape();
    how.split =
        splitName.empty() ? -1 : op.dim(op.get(splitName), shape.rank());
    how.join = joinName.empty() ? -1 : op.dim(op.get(joinName), shape.rank());
    if (!op.expect(how.split < 0 || shape[how.split] % ways == 0,
                   "a dimension that the group divides") ||
        !op.expect(std::max(shape.elements(), shape[how.join]) <=
                       Shape::MaxElements / count,
                   "a result within the limits of a shape"))
      return x;
    return group
               ? exchangeAmong(*group, x, how, ways)
               : exchangeAlong(op.b, x, axes.value_or(ManualAxes()), how, ways);
  });
}

/// For each position along the axis, the one that sends to it, or -1; if
/// nothing else decides that.
static std::optional<Dims> sourcesAlong(const ManualAxis &axis,
                                        ArrayRef<Dims> senders) {
  Dims sources(axis.size, -1);
  for (auto [number, sender] : llvm::enumerate(senders)) {
    auto device = int64_t(number);
    int64_t to = axis.positionOf(device),
            from = sender.empty() ? -1 : axis.positionOf(sender[0]);
    if (device == to * axis.stride)
      sources[to] = from;
    if (sources[to] != from ||
        (from >= 0 && device - sender[0] != (to - from) * axis.stride))
      return std::nullopt;
  }
  return sources;
}

/// A device that nothing is sent to gets zeros.
static Values permute(SourceOp &op) {
  Dims pairs = op.numbers(op.get("source_target_pairs"));
  int64_t devices = op.importer.manualMesh.deviceCount();
  std::array<Dims, 2> ends;
  for (auto [i, device] : llvm::enumerate(pairs))
    ends[i % 2].push_back(device);
  if (!op.expect(pairs.size() % 2 == 0 && checkDims(ends[0], devices).ok() &&
                     checkDims(ends[1], devices).ok(),
                 "pairs of devices"))
    return {};
  if (pairs.empty())
    return {op.x[0].filled(0)};
  SmallVector<Dims> senders(devices);
  for (auto [from, to] : llvm::zip(ends[0], ends[1]))
    senders[to] = {from};
  auto orZeros = [](Expr moved, Expr receives) {
    return Values{receives.to(DType::Bool)
                      .broadcast(moved.shape())
                      .select(moved, moved.filled(0))};
  };
  for (const ManualAxis &axis : op.importer.manualAxes) {
    std::optional sources = sourcesAlong(axis, senders);
    if (!sources)
      continue;
    Dims receives, idle = otherDims(axis.size, *sources);
    for (int64_t &source : *sources)
      if (!receives.emplace_back(source >= 0))
        source = idle.pop_back_val();
    Expr moved =
        op.b.make<PermuteOp>(op.x[0].getType(), op.x[0], axis.names, axis.names,
                             op.b.getDenseI64ArrayAttr(*sources));
    return llvm::is_contained(receives, 0)
               ? orZeros(moved, op.b.indices(receives)
                                    .sliceAt(0, axis.position(op.b), 1)
                                    .reshape({}))
               : Values{moved};
  }
  Neighbours all(op, senders);
  if (!op.ok())
    return {};
  return orZeros(
      all.collect(op.x[0]).reshape(op.x[0].shape()),
      all.lookUp([](const Dims &list, int64_t) { return std::ssize(list); }));
}

void addCollectiveRules(Rules &rules) {
  auto add = [&](StringRef name, int regions, StringRef split, StringRef join) {
    rules[name] = {[=](SourceOp &op) { return collective(op, split, join); },
                   Rule::Any, Rule::Other, Rule::Any, regions};
  };
  add("all_reduce", 1, "", "");
  add("all_gather", 0, "", "all_gather_dim");
  add("reduce_scatter", 1, "scatter_dimension", "");
  add("all_to_all", 0, "split_dimension", "concat_dimension");
  rules["collective_permute"] = {permute};
}

} // namespace weft::ir::hlo
