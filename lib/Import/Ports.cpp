#include "Ports.h"

#include "Importer.h"
#include "Meshes.h"
#include "absl/strings/str_replace.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir::hlo {

unsigned countTokens(FuncOp source) {
  unsigned count = 0;
  while (count < std::min(source.getNumArguments(), source.getNumResults()) &&
         source.getArgAttr(count, "jax.token"))
    ++count;
  return count;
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

/// JAX's state[0]['up'].kernel is state.0.up.kernel.
static std::string pathOf(Port original) {
  auto name = original.isResult
                  ? original.get<mlir::StringAttr>("jax.result_info")
              : isa<mlir::NameLoc>(original.value().getLoc())
                  ? cast<mlir::NameLoc>(original.value().getLoc()).getName()
                  : mlir::StringAttr();
  return name ? absl::StrReplaceAll(name.str(), {{"['", "."},
                                                 {"']", ""},
                                                 {"[<flat index ", "."},
                                                 {">]", ""},
                                                 {"[", "."},
                                                 {"]", ""}})
              : "";
}

static std::optional<PartitionSpec> specOf(SourceOp &op, Port original) {
  if (auto older = original.get<mlir::StringAttr>("mhlo.sharding");
      older && older.getValue().contains("devices"))
    op.refuse(
        "GSPMD's shardings",
        "lower with jax.config.update('jax_use_shardy_partitioner', True)");
  Attribute given = original.get("sdy.sharding");
  if (!given)
    return std::nullopt;
  SourceSharding sharding = readSharding(op, given, original.value());
  return sharding.isOpen && llvm::all_of(sharding.spec.dims,
                                         [](const AxisNames &axes) {
                                           return axes.names.empty();
                                         })
             ? std::nullopt
             : translate(op, sharding);
}

void annotatePorts(Importer &importer, FuncOp source, FuncOp function) {
  SourceOp op(importer, source, {}, {});
  Builder &b = importer.b;
  unsigned tokens = countTokens(source);
  std::vector replaced = pairDonations(source);
  // Weights and state come back, updated or as gradients. A wrong guess from
  // that costs only speed.
  llvm::DenseSet<Type> returned(llvm::from_range, source.getResultTypes());
  editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
    unsigned index = port.index + tokens;
    Port original = port.isResult ? Port::result(source, index)
                                  : Port::argument(source, index);
    std::optional spec = specOf(op, original);
    if (spec)
      attributes.set(attr::Sharding, b.getAttr<ShardingAttr>(*spec));
    if (std::string path = pathOf(original); !path.empty())
      attributes.set(attr::Path, b.getStringAttr(path));
    if (port.isResult) {
      if (std::optional argument = replaced[index]; argument >= tokens)
        attributes.set(attr::Like,
                       b.getI64IntegerAttr(argument.value_or(0) - tokens));
      return;
    }
    bool comesBack = returned.contains(port.value().getType());
    if (llvm::is_contained(replaced, index))
      attributes.set(attr::Donated, b.getUnitAttr());
    else if (spec && !spec->dims.empty() && !spec->dims[0].names.empty() &&
             !comesBack)
      attributes.set(attr::Batch, b.getUnitAttr());
    if (comesBack && isFloat(dtypeOf(port.value())) &&
        importer.differentiated.contains(port.value()))
      attributes.set(attr::Parameter, b.getUnitAttr());
  });
  // To JAX, an axis called stage is like any other.
  if (importer.mesh.find("stage"))
    function->getParentOp()->setAttr(
        attr::Pipeline,
        b.getAttr<PipelineAttr>("", toString(PipelineSchedule()), 1));
}

} // namespace weft::ir::hlo
