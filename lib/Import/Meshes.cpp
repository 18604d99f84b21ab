#include "Meshes.h"

#include "Importer.h"

namespace weft::ir::hlo {

static Mesh meshIn(SourceOp &op, Operation *definition) {
  ArrayRef<Attribute> parts = definition
                                  ? entriesOf(attributeOf(definition, {"mesh"}))
                                  : ArrayRef<Attribute>();
  std::vector<Mesh::Dimension> axes;
  if (op.expect(!parts.empty(), "a mesh"))
    for (Attribute entry : entriesOf(parts[0]))
      if (auto axis = dyn_cast<mlir::DictionaryAttr>(entry);
          op.expect(axis && axis.size() == 1, "named axes"))
        axes.push_back({axis.begin()->getName().str(),
                        op.number(axis.begin()->getValue())});
  Mesh mesh(axes);
  if (absl::Status status = mesh.validate(); !status.ok())
    op.refuse("this mesh: " + std::string(status.message()));
  return op.ok() ? mesh : Mesh();
}

static Operation *findMesh(Importer &importer, StringRef name) {
  for (Operation &op : *importer.source.getBody())
    if (kindOf(&op) == "mesh" && wordOf(attributeOf(&op, {"sym_name"})) == name)
      return &op;
  return nullptr;
}

Mesh largestMesh(Importer &importer) {
  Mesh largest;
  for (Operation &definition : *importer.source.getBody()) {
    SourceOp op(importer, &definition, {}, {});
    if (Mesh mesh =
            kindOf(&definition) == "mesh" ? meshIn(op, &definition) : Mesh();
        std::pair(mesh.deviceCount(), mesh.axes().size()) >
        std::pair(largest.deviceCount(), largest.axes().size()))
      largest = mesh;
  }
  return largest;
}

SourceSharding readSharding(SourceOp &op, Attribute sharding, Value value) {
  ArrayRef<Attribute> parts = entriesOf(sharding);
  int rank = shapeOf(value).rank() - op.importer.complex.contains(value);
  SourceSharding found;
  if (!op.expect(parts.size() >= 2 && std::ssize(entriesOf(parts[1])) == rank,
                 "a sharding with an entry for each dimension"))
    return found;
  for (Attribute dim : entriesOf(parts[1])) {
    std::vector<AxisName> &names = found.spec.dims.emplace_back().names;
    for (Attribute axis : entriesOf(dim)) {
      ArrayRef<Attribute> part = entriesOf(axis);
      if (isa<mlir::UnitAttr>(axis))
        found.isOpen = true;
      else if (part.size() == 3 && entriesOf(part[1]).size() == 1)
        names.push_back(AxisName::part(wordOf(part[0]).str(),
                                       op.number(entriesOf(part[1])[0]),
                                       op.number(part[2])));
      else
        names.emplace_back(wordOf(axis).str());
    }
  }
  for (Attribute axis : entriesOf(fieldOf(sharding, "unreduced")))
    found.unreduced.push_back(wordOf(axis).str());
  if (Operation *definition = findMesh(op.importer, wordOf(parts[0])))
    found.mesh = meshIn(op, definition);
  absl::Status status = resolve(found.spec, found.mesh, rank).status();
  op.expect(status.ok(),
            "a valid sharding, but it " + std::string(status.message()));
  return found;
}

static bool hasNamesakes(const Mesh &mesh, const Mesh &target, Sizes sizes) {
  return llvm::all_of(mesh.axes(), [&](const Mesh::Dimension &axis) {
    std::optional found = target.find(axis.name);
    return found ? sizes == Sizes::MayChange ||
                       target.axes()[*found].size == axis.size
                 : axis.size == 1;
  });
}

/// The parts of `target`'s axes that make up the same digit of the device
/// number as `axis`.
static std::optional<Axes> sameDigit(Axis axis, const Mesh &target) {
  Axes parts;
  for (Axis own : allAxes(target)) {
    int64_t low = std::max(own.stride, axis.stride),
            high = std::min(own.stride * own.size, axis.stride * axis.size);
    if (low >= high)
      continue;
    if (low % own.stride != 0 || high % low != 0 ||
        own.stride * own.size % high != 0)
      return std::nullopt;
    parts.push_back({own.meshAxis, low, high / low});
  }
  return parts;
}

AxisNames translate(SourceOp &op, const Mesh &mesh, const AxisName &axis,
                    Sizes sizes) {
  const Mesh &target = op.importer.mesh;
  if (hasNamesakes(mesh, target, axis.size > 0 ? Sizes::Stay : sizes))
    return presentIn(target, AxisNames{axis});
  absl::StatusOr<Axes> own = resolve(AxisNames{axis}, mesh);
  if (!own.ok() || own->empty())
    return {};
  if (std::optional parts = sameDigit(own->front(), target);
      parts && mesh.deviceCount() == target.deviceCount())
    return describe(*parts, target);
  op.refuse("a sharding over the mesh " + toString(mesh) +
                " into a program for the mesh " + toString(target),
            "give both the same axes, or as many devices in sizes that divide "
            "each other");
  return {};
}

std::optional<PartitionSpec> translate(SourceOp &op,
                                       const SourceSharding &sharding) {
  auto isShared = [&](const Mesh::Dimension &axis) {
    return op.importer.mesh.find(axis.name).has_value();
  };
  if (!op.ok() || (sharding.mesh.deviceCount() == 1 &&
                   llvm::none_of(sharding.mesh.axes(), isShared)))
    return std::nullopt;
  PartitionSpec spec;
  for (const AxisNames &dim : sharding.spec.dims) {
    std::vector<AxisName> &names = spec.dims.emplace_back().names;
    for (const AxisName &axis : dim.names)
      llvm::append_range(
          names, translate(op, sharding.mesh, axis, Sizes::MayChange).names);
  }
  return spec;
}

} // namespace weft::ir::hlo
