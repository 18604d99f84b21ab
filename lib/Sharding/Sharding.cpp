#include "weft/Sharding/Sharding.h"

#include "weft/Support/Status.h"

#include <algorithm>

namespace weft {

bool Sharding::isReplicated() const {
  return partial.empty() && std::ranges::all_of(dims, &Axes::empty);
}

Axes Sharding::usedAxes() const {
  Axes used = partial;
  for (const Axes &dim : dims)
    used.insert(used.end(), dim.begin(), dim.end());
  return used;
}

Sharding Sharding::unsplit(const Axes &axes) const {
  Sharding result = *this;
  for (Axes &dim : result.dims)
    dim = without(dim, axes);
  return result;
}

bool Sharding::divides(const Shape &global) const {
  return std::ranges::equal(dims, global, [](const Axes &axes, int64_t size) {
    return size % sizeOf(axes) == 0;
  });
}

Shape Sharding::localShape(const Shape &global) const {
  Shape local;
  for (int d = 0; d < global.rank(); ++d)
    local.push_back(shardSize(global[d], dims[d]));
  return local;
}

Box Sharding::boxOf(const Shape &global, int64_t device) const {
  Box box;
  for (int d = 0; d < global.rank(); ++d) {
    int64_t size = shardSize(global[d], dims[d]);
    int64_t start = std::min(global[d], positionOf(device, dims[d]) * size);
    box.start.push_back(start);
    box.shape.push_back(std::min(size, global[d] - start));
  }
  return box;
}

static Axis wholeAxis(const Mesh &mesh, int position) {
  Axis axis{position, 1, mesh.axes()[position].size};
  for (size_t i = position + 1; i < mesh.axes().size(); ++i)
    axis.stride *= mesh.axes()[i].size;
  return axis;
}

Axes allAxes(const Mesh &mesh) {
  Axes axes;
  for (int position = 0; position < std::ssize(mesh.axes()); ++position)
    axes = concat(axes, {wholeAxis(mesh, position)});
  return axes;
}

static absl::StatusOr<Axis> resolveAxis(const AxisName &name,
                                        const Mesh &mesh) {
  std::optional<int> position = mesh.find(name.name);
  if (!position)
    return invalidArgument("uses axis '", toString(name), "', but ",
                           mesh.axes().empty()
                               ? "there is no mesh"
                               : "the mesh is " + toString(mesh));
  Axis axis = wholeAxis(mesh, *position);
  if (name.size == 0)
    return axis;
  if (name.major < 1 || name.size < 1 || axis.size % name.major != 0 ||
      axis.size / name.major % name.size != 0)
    return invalidArgument("uses ", toString(name),
                           ", which is no part of an axis of size ", axis.size);
  axis.stride *= axis.size / name.major / name.size;
  axis.size = name.size;
  return axis;
}

absl::StatusOr<Axes> resolve(const AxisNames &names, const Mesh &mesh) {
  Axes axes;
  for (const AxisName &name : names.names) {
    WEFT_ASSIGN_OR_RETURN(Axis axis, resolveAxis(name, mesh));
    // Comparing names too refuses a repeated axis whatever its size.
    if (overlap({axis}, axes) || std::ranges::count(names.names, name) > 1)
      return invalidArgument("uses axis '", name.name, "' twice");
    axes = concat(axes, {axis});
  }
  return axes;
}

absl::StatusOr<Sharding> resolve(const PartitionSpec &spec, const Mesh &mesh,
                                 int rank) {
  if (std::ssize(spec.dims) > rank)
    return invalidArgument("has ", spec.dims.size(),
                           spec.dims.size() == 1 ? " entry" : " entries",
                           ", but the tensor has rank ", rank);
  AxisNames all = spec.partial;
  for (const AxisNames &dim : spec.dims)
    all.names.insert(all.names.end(), dim.names.begin(), dim.names.end());
  WEFT_RETURN_IF_ERROR(resolve(all, mesh).status());

  Sharding sharding = Sharding::replicated(rank);
  for (size_t d = 0; d < spec.dims.size(); ++d)
    sharding.dims[d] = *resolve(spec.dims[d], mesh);
  sharding.partial = sortedByStride(*resolve(spec.partial, mesh));
  if (!sharding.partial.empty())
    sharding.combiner = spec.combiner;
  return sharding;
}

AxisNames describe(const Axes &axes, const Mesh &mesh) {
  AxisNames result;
  for (const Axis &axis : axes) {
    Axis whole = wholeAxis(mesh, axis.meshAxis);
    const std::string &name = mesh.axes()[axis.meshAxis].name;
    int64_t major = whole.stride * whole.size / (axis.stride * axis.size);
    result.names.push_back(axis == whole
                               ? AxisName(name)
                               : AxisName::part(name, major, axis.size));
  }
  return result;
}

PartitionSpec describe(const Sharding &sharding, const Mesh &mesh) {
  PartitionSpec spec;
  for (const Axes &dim : sharding.dims)
    spec.dims.push_back(describe(dim, mesh));
  spec.partial = describe(sharding.partial, mesh);
  spec.combiner = sharding.combiner;
  return spec;
}

bool extend(Sharding &sharding, const Sharding &wish) {
  bool changed = false;
  for (size_t d = 0; d < sharding.dims.size(); ++d) {
    Axes &axes = sharding.dims[d];
    if (axes == wish.dims[d] || !isPrefix(axes, wish.dims[d]))
      continue;
    Axes more = freePrefix(dropPrefix(wish.dims[d], axes), sharding.usedAxes());
    axes = concat(axes, more);
    changed |= !more.empty();
  }
  return changed;
}

} // namespace weft
