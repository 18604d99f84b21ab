#include "Annotations.h"

#include "Importer.h"
#include "Syntax.h"
#include "weft/Dialect/Stages.h"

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

LogicalResult readMesh(Importer &importer) {
  for (Operation &definition : *importer.source.getBody()) {
    SourceOp op(importer, &definition, {}, {});
    if (Mesh mesh =
            kindOf(&definition) == "mesh" ? meshIn(op, &definition) : Mesh();
        std::pair(mesh.deviceCount(), mesh.axes().size()) >
        std::pair(importer.mesh.deviceCount(), importer.mesh.axes().size()))
      importer.mesh = mesh;
  }
  return failure(importer.hasFailed);
}

OpenSpec readSharding(SourceOp &op, Attribute sharding, int rank) {
  ArrayRef<Attribute> parts = entriesOf(sharding);
  OpenSpec found;
  if (!op.expect(parts.size() >= 2 && std::ssize(entriesOf(parts[1])) == rank,
                 "a sharding with an entry for each dimension"))
    return found;
  bool splits = false;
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
    splits |= !names.empty();
  }
  if (fieldOf(sharding, "unreduced"))
    op.refuse("a sharding with unreduced axes",
              "leave them out of the spec; Weft delays sums by itself");
  if (splits &&
      meshIn(op, findMesh(op.importer, wordOf(parts[0]))) != op.importer.mesh)
    op.refuse("shardings over two different meshes",
              "use one mesh throughout the function");
  absl::Status status = resolve(found.spec, op.importer.mesh, rank).status();
  op.expect(status.ok(),
            "a valid sharding, but it " + std::string(status.message()));
  return found;
}

/// JAX has done with gradients, so pins need not hold those too.
static Values constrain(SourceOp &op) {
  ArrayRef<Attribute> unnamed = entriesOf(op.get(Unnamed));
  auto [spec, isOpen] =
      readSharding(op, unnamed.empty() ? op.get("sharding") : unnamed[0],
                   op.x[0].shape().rank());
  Expr value = op.x[0];
  if (!op.ok() || spec.dims.empty() || op.importer.mesh.deviceCount() == 1)
    return {value};
  // XLA pads what a constraint does not divide.
  if (!isOpen)
    return {
        value.apply<ConstraintOp>(op.b.getAttr<ShardingAttr>(padded(spec)))};
  for (auto [d, axes] : llvm::enumerate(spec.dims))
    if (!axes.names.empty())
      value = value.apply<PinOp>(axes, int64_t(d));
  return {value};
}

void addAnnotationRules(Rules &rules) {
  rules["sharding_constraint"] = rules["reshard"] = {constrain, 1, Rule::Moves};
  rules["optimization_barrier"] = {
      [](SourceOp &op) -> Values {
        if (op.x.empty())
          return {};
        Values inputs(op.x.begin(), op.x.end());
        // JAX's are those of a remat, which come just before its second pass.
        auto barrier =
            BarrierOp::create(op.b, ValueRange(inputs).getTypes(), inputs);
        barrier->setAttr(attr::Phase, op.b.getStringAttr(BackwardPhase));
        return barrier.getResults();
      },
      Rule::Any, Rule::Other, Rule::Any};
}

/// For each result, the donated argument that it replaces. As in XLA, a donor
/// that names no result goes to the first of its type.
static std::vector<std::optional<unsigned>> pairDonations(FuncOp source) {
  std::vector<std::optional<unsigned>> replaced(source.getNumResults());
  for (bool isNamed : {true, false})
    for (auto [i, type] : llvm::enumerate(source.getArgumentTypes())) {
      auto named =
          source.getArgAttrOfType<mlir::IntegerAttr>(i, "tf.aliasing_output");
      if (isNamed ? !named : named || !source.getArgAttr(i, "jax.buffer_donor"))
        continue;
      for (auto [r, result] : llvm::enumerate(source.getResultTypes()))
        if (!replaced[r] && result == type &&
            (!isNamed || named.getValue() == r)) {
          replaced[r] = i;
          break;
        }
    }
  return replaced;
}

void annotatePorts(Importer &importer, FuncOp source, FuncOp function) {
  SourceOp op(importer, source, {}, {});
  Builder &b = importer.b;
  std::vector replaced = pairDonations(source);
  editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
    Port original = port.isResult ? Port::result(source, port.index)
                                  : Port::argument(source, port.index);
    if (auto older = original.get<mlir::StringAttr>("mhlo.sharding");
        older && older.getValue().contains("devices"))
      op.refuse(
          "GSPMD's shardings",
          "lower with jax.config.update('jax_use_shardy_partitioner', True)");
    Attribute sharding = original.get("sdy.sharding");
    auto [spec, isOpen] =
        sharding ? readSharding(op, sharding, port.globalType().shape.rank())
                 : OpenSpec{{}, true};
    bool splits = llvm::any_of(
        spec.dims, [](const AxisNames &axes) { return !axes.names.empty(); });
    if (splits || !isOpen)
      attributes.set(attr::Sharding, b.getAttr<ShardingAttr>(spec));
    if (port.isResult) {
      if (std::optional argument = replaced[port.index])
        attributes.set(attr::Like, b.getI64IntegerAttr(*argument));
    } else if (llvm::is_contained(replaced, port.index)) {
      attributes.set(attr::Donated, b.getUnitAttr());
    } else if (splits && !spec.dims[0].names.empty() &&
               !llvm::is_contained(source.getResultTypes(),
                                   port.value().getType())) {
      // Weights and state come back, updated or as gradients. A wrong guess
      // costs only speed.
      attributes.set(attr::Batch, b.getUnitAttr());
    }
  });
  // To JAX, an axis called stage is like any other.
  if (importer.mesh.find("stage"))
    function->getParentOp()->setAttr(
        attr::Pipeline,
        b.getAttr<PipelineAttr>("", toString(PipelineSchedule()), 1));
}

} // namespace weft::ir::hlo
