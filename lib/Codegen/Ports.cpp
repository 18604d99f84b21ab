#include "Ports.h"

#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Stages.h"
#include "weft/Executable/Summary.h"

namespace weft::ir {

template <class Origins>
static std::vector<Reason> toReasons(const Origins &origins) {
  std::vector<Reason> reasons;
  for (OriginAttr origin : origins)
    reasons.push_back({origin.getRule().str(),
                       {origin.getFile().str(), int(origin.getLine()),
                        int(origin.getColumn())}});
  return reasons;
}

static weft::Port toPort(Port port) {
  using Role = weft::Port::Role;
  weft::Port result{port.name(), port.globalType(), port.sharding(),
                    port.get(attr::Parameter) ? Role::Parameter
                    : port.get(attr::Batch)   ? Role::Batch
                                              : Role::Other};
  if (auto path = port.get<mlir::StringAttr>(attr::Path))
    result.path = path.str();
  auto origins = port.get<mlir::ArrayAttr>(attr::Origin);
  if (origins)
    result.reasons = toReasons(origins.getAsRange<OriginAttr>());
  // A spec may leave dimensions out at its end.
  result.reasons.resize(
      result.type.shape.rank(),
      !result.reasons.empty() ? result.reasons.back()
      : meshOf(port.function).deviceCount() == 1
          ? Reason{"there is one device"}
          : Reason{"its annotation", toSource(port.value().getLoc())});
  return result;
}

static weft::Port toPort(NamedValueAttr named, FuncOp function) {
  TensorType type = fromMLIR(named.getType()).value_or(TensorType());
  weft::Port port{
      named.getName().str(), type,
      resolveIn(function, named.getSharding().getValue(), type.shape.rank())};
  port.reasons = toReasons(named.getOrigins());
  port.reasons.resize(type.shape.rank());
  return port;
}

/// Returns false if the stages' ports are not the parts of any whole.
static bool join(ArrayRef<std::vector<Port>> stages, const Axes &axis,
                 std::vector<weft::Port> &ports) {
  std::map<int64_t, weft::Port> wholes;
  for (auto [stage, own] : llvm::enumerate(stages))
    for (Port port : own) {
      auto part = port.get<mlir::DenseI64ArrayAttr>(attr::Part);
      auto [whole, isNew] = wholes.try_emplace(part ? part[0] : port.index);
      if (isNew)
        whole->second = toPort(port);
      if (part)
        whole->second.stages.parts.push_back({int(stage), part[1], part[2]});
    }
  for (auto &[number, port] : wholes) {
    StageMap &held = port.stages;
    std::ranges::sort(held.parts, {}, [](const StageMap::Part &part) {
      return std::pair(part.begin, part.stage);
    });
    if (!held.isCut() && held.parts.size() == stages.size())
      held.parts.clear();
    held.axis = held.parts.empty() ? Axes() : axis;
    if (!held.fits(port.type.shape, port.sharding))
      return false;
    ports.push_back(std::move(port));
  }
  return llvm::all_of(llvm::seq(int(stages.size())), [&](int stage) {
    return stages.size() == 1 ||
           llvm::all_of_zip(bufferSizes(ports, stage), stages[stage],
                            [](int64_t bytes, Port port) {
                              return bytes == typeOf(port.value()).bytes();
                            });
  });
}

LogicalResult describePorts(ArrayRef<FuncOp> functions,
                            Executable &executable) {
  FuncOp first = functions[0];
  const Axes &axis = executable.pipeline.axis;
  if (!join(llvm::map_to_vector(functions, Port::argumentsOf), axis,
            executable.inputs) ||
      !join(llvm::map_to_vector(functions, Port::resultsOf), axis,
            executable.outputs))
    return first.emitError(
        "expected the stages to have each part of every argument and result");
  if (auto all = first->getAttrOfType<mlir::ArrayAttr>(attr::NamedValues))
    for (auto named : all.getAsRange<NamedValueAttr>())
      executable.namedValues.push_back(toPort(named, first));
  if (auto all =
          first->getParentOp()->getAttrOfType<mlir::ArrayAttr>(attr::Unfused))
    executable.unfusedAttention = toReasons(all.getAsRange<OriginAttr>());
  return success();
}

} // namespace weft::ir
