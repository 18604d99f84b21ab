#include "weft/Trace/Imported.h"

#include "Ops/RegionOp.h"
#include "mlir/Parser/Parser.h"
#include "weft/Compiler/Driver.h"

namespace weft {

using namespace detail;
using namespace ir;

static FuncOp functionOf(ModuleOp module) {
  return *module.getOps<FuncOp>().begin();
}

static ImportedFunction::Leaf leafOf(ir::Port port) {
  auto path = port.get<mlir::StringAttr>(attr::Path);
  auto spec = port.get<ShardingAttr>(attr::Sharding);
  return {path            ? path.str()
          : port.isResult ? absl::StrCat("result.", port.index)
                          : port.name(),
          port.globalType(),
          spec ? std::optional(spec.getValue()) : std::nullopt,
          bool(port.get(attr::Donated))};
}

absl::StatusOr<ImportedFunction>
ImportedFunction::parse(std::string_view text, const std::string &fileName,
                        const Mesh &mesh) {
  WEFT_RETURN_IF_ERROR(mesh.validate());
  std::unique_ptr context = createContext();
  WEFT_ASSIGN_OR_RETURN(auto module,
                        parseProgram(text, fileName, context.get(), mesh));
  if (!(*module)->hasAttr(attr::RaiseAttention) ||
      !llvm::hasSingleElement(module->getOps<FuncOp>()))
    return invalidArgument(fileName, " holds no StableHLO function");
  ImportedFunction function;
  for (ir::Port port : ir::Port::allOf(functionOf(*module)))
    (port.isResult ? function.results : function.arguments)
        .push_back(leafOf(port));
  function.mesh = meshOf(*module);
  function.text = std::make_shared<std::string>(print(*module));
  return function;
}

/// Returns the first leaf whose tensor has another type, as an error.
static absl::Status checkTypes(ArrayRef<ImportedFunction::Leaf> leaves,
                               absl::Span<const Tensor> given) {
  if (given.size() != leaves.size())
    return invalidArgument(
        "expected ", leaves.size(), " arguments, but found ", given.size(),
        given.size() > leaves.size()
            ? "\nhelp: without keep_unused, JAX drops those that are not read"
            : "");
  for (auto [leaf, tensor] : llvm::zip(leaves, given))
    if (tensor.type() != leaf.type && tensor.ok())
      return invalidArgument("expected '", leaf.path, "' to be ",
                             toString(leaf.type), ", but found ",
                             toString(tensor.type()));
  return absl::OkStatus();
}

/// A shard_map's code is written for the sizes of its axes. The verifier checks
/// the other uses of axes.
static absl::Status checkAxes(FuncOp function, const Mesh &mesh) {
  absl::Status status;
  function.walk([&](PerDeviceOp op) {
    int64_t size = sizeOf(resolveIn(op, op.getAxes()));
    if (absl::StatusOr axes = resolve(op.getAxes(), mesh);
        !axes.ok() || sizeOf(*axes) != size)
      status.Update(invalidArgument(
          "it has a shard_map over ", toString(op.getAxes()), "=", size,
          ", but the mesh is {", toString(mesh),
          "}\nhelp: give the mesh that axis, or lower the function for it"));
  });
  return status;
}

static Values inlineInto(Tracer &tracer, Builder &b, FuncOp function,
                         ValueRange inputs) {
  for (ir::Port port : ir::Port::argumentsOf(function))
    if (auto argument = dyn_cast<mlir::BlockArgument>(inputs[port.index]);
        argument && port.get(attr::Parameter) &&
        llvm::isa_and_present<FuncOp>(argument.getOwner()->getParentOp()))
      tracer.parameters.insert(argument.getArgNumber());
  if (!tracer.wantsTaps)
    function.walk([](TapOp tap) {
      tap.replaceAllUsesWith(tap.getOperand());
      tap.erase();
    });
  tracer.module()->setAttr(attr::RaiseAttention, b.getUnitAttr());
  mlir::IRMapping mapping;
  return cloneBody(b, function.front(), inputs, mapping);
}

std::vector<Tensor>
ImportedFunction::operator()(const std::vector<Tensor> &inputs,
                             Site site) const {
  RegionOp op("the imported function", site);
  Values values = op.use(FlatTree(inputs));
  mlir::OwningOpRef<ModuleOp> module;
  if (!text)
    op.fail("it was never parsed");
  if (op.ok()) {
    module =
        mlir::parseSourceString<ModuleOp>(*text, op.builder().getContext());
    // The caller may have changed `arguments`, so the function's own count.
    absl::Status status = checkTypes(
        llvm::map_to_vector(ir::Port::argumentsOf(functionOf(*module)), leafOf),
        inputs);
    status.Update(checkAxes(functionOf(*module), Tracer::current()->mesh));
    if (!status.ok())
      op.fail(std::string(status.message()));
    else if (values.size() != inputs.size())
      op.fail("an argument is an empty tensor");
  }
  if (!op.ok())
    return {results.size(), op.error()};

  Tracer &tracer = *Tracer::current();
  Builder &b = op.builder();
  std::vector<Tensor> outputs;
  for (Value value : inlineInto(tracer, b, functionOf(*module), values))
    outputs.push_back(
        tracer.wrap(hasPlainDerivative || !isFloat(dtypeOf(value))
                        ? value
                        : b(value).apply<NameOp>(DerivativeUnknown),
                    site));
  return outputs;
}

static JitOptions withDefaults(JitOptions options, const Mesh &mesh) {
  options.names.clear();
  if (!options.mesh.axes().empty())
    return options;
  options.mesh = mesh;
  // To JAX, an axis called stage is like any other.
  if (mesh.find(options.pipeline.axis) && options.batch.microbatches == 1)
    options.pipeline.axis.clear();
  return options;
}

JittedImport::JittedImport(ImportedFunction given, JitOptions options,
                           Site site)
    : cache(std::make_shared<JitCache>(
          withDefaults(std::move(options), given.mesh), site)) {
  // Nothing takes a gradient through it.
  given.hasPlainDerivative = true;
  function = std::make_shared<ImportedFunction>(std::move(given));
}

absl::StatusOr<Call> JittedImport::describe(absl::Span<Tensor> arguments,
                                            Site site) const {
  WEFT_RETURN_IF_ERROR(
      locate(checkTypes(function->arguments, arguments), site));
  Call call{.site = site, .imported = function.get()};
  call.arguments.leaves.reserve(arguments.size());
  call.donated.reserve(arguments.size());
  bool donates = cache->donates();
  for (auto [leaf, tensor] : llvm::zip(function->arguments, arguments)) {
    call.arguments.leaves.push_back({leaf.path, &tensor});
    call.donated.push_back(leaf.isDonated && donates);
  }
  call.trace = [this, arguments, site](const Call::Bind &bind) {
    std::vector<Tensor> copies(arguments.begin(), arguments.end());
    bind(FlatTree(copies));
    auto results =
        std::make_shared<std::vector<Tensor>>((*function)(copies, site));
    FlatTree leaves(*results);
    for (auto [leaf, own] : llvm::zip(leaves.leaves, function->results))
      leaf.path = own.path;
    return Call::Traced{results, leaves};
  };
  return call;
}

absl::StatusOr<std::vector<Tensor>>
JittedImport::operator()(absl::Span<Tensor> arguments, Site site) const {
  if (JitCache::isTracing())
    return invalidArgument(
        "inside jit, call the imported function itself, not its jit");
  WEFT_ASSIGN_OR_RETURN(Call call, describe(arguments, site));
  std::vector<Tensor> results;
  WEFT_RETURN_IF_ERROR(cache->run(call, [&](const void *) {
    results.resize(function->results.size());
    FlatTree leaves;
    leaves.leaves.reserve(results.size());
    for (Tensor &result : results)
      leaves.leaves.push_back({{}, &result});
    return leaves;
  }));
  return results;
}

absl::Span<Tensor>
JittedImport::orAbstract(std::vector<Tensor> &arguments) const {
  if (arguments.empty())
    for (const ImportedFunction::Leaf &leaf : function->arguments)
      arguments.push_back(Tensor::abstract(leaf.type));
  return absl::MakeSpan(arguments);
}

absl::StatusOr<Compiled> JittedImport::compile(std::vector<Tensor> arguments,
                                               Site site) const {
  WEFT_ASSIGN_OR_RETURN(Call call, describe(orAbstract(arguments), site));
  return cache->compile(call);
}

absl::StatusOr<Plan> JittedImport::plan(const Topology &topology,
                                        std::vector<Tensor> arguments,
                                        Site site) const {
  WEFT_ASSIGN_OR_RETURN(Call call, describe(orAbstract(arguments), site));
  return cache->plan(topology, call);
}

absl::StatusOr<std::string> JittedImport::emitIR(std::vector<Tensor> arguments,
                                                 Site site) const {
  WEFT_ASSIGN_OR_RETURN(Call call, describe(orAbstract(arguments), site));
  return cache->emitIR(call);
}

} // namespace weft
