#include "weft/Dialect/Program.h"
#include "weft/Dialect/Stages.h"

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

static LogicalResult checkFunction(FuncOp function) {
  mlir::WalkResult walk =
      function.getBody().walk([](Operation *op) -> mlir::WalkResult {
        int depth = 0;
        for (Operation *outer = op;
             op->getNumRegions() > 0 && !isa<FuncOp>(outer) && !isKernel(outer);
             outer = outer->getParentOp())
          if (++depth > MaxTransformedNesting)
            return op->emitOpError("is nested past the limit of ")
                   << MaxTransformedNesting << " regions";
        if (llvm::isa_and_present<WeftDialect>(op->getDialect())
                ? !isa<YieldOp>(op) || !isa<FuncOp>(op->getParentOp())
                : isa<mlir::func::ReturnOp>(op))
          return success();
        return op->emitOpError(isa<YieldOp>(op) ? "cannot end a function"
                                                : "is not in the weft dialect");
      });
  if (walk.wasInterrupted())
    return failure();
  for (Value argument : function.getArguments())
    if (!fromMLIR(argument.getType()))
      return mlir::emitError(argument.getLoc(),
                             "expected a statically shaped tensor of a dtype "
                             "that Weft has, but found ")
             << argument.getType();
  return success();
}

FailureOr<SmallVector<FuncOp>> functionsOf(ModuleOp module) {
  auto functions = llvm::to_vector(module.getOps<FuncOp>());
  bool isSplit = !functions.empty() && stageOf(functions[0]),
       isRight = functions.size() == module.getBody()->getOperations().size() &&
                 std::ssize(functions) ==
                     (isSplit ? pipelineOf(module).route.stages : 1);
  for (auto [stage, function] : llvm::enumerate(functions))
    isRight &= function.getBody().hasOneBlock() &&
               (!isSplit || stageOf(function) == int(stage));
  if (!isRight)
    return mlir::emitError(
        module.getLoc(),
        isSplit ? "expected a function for each stage, in order"
                : "expected a module that holds one function with one block");
  if (llvm::any_of(functions, [](FuncOp function) {
        return failed(checkFunction(function));
      }))
    return failure();
  return functions;
}

TargetAttr targetOf(Operation *op) {
  MLIRContext *context = op->getContext();
  for (; op; op = op->getParentOp())
    if (auto target = op->getAttrOfType<TargetAttr>(attr::Target))
      return target;
  return TargetAttr::cpu(context);
}

const Mesh &meshOf(Operation *op) {
  static const Mesh OneDevice;
  for (; op; op = op->getParentOp())
    if (isa<ModuleOp>(op))
      if (auto mesh = op->getAttrOfType<MeshAttr>(attr::Mesh))
        return mesh.getValue();
  return OneDevice;
}

bool allowsTf32(DotOp dot) {
  auto module = dot->getParentOfType<ModuleOp>();
  return module && module->hasAttr(attr::AllowTf32) &&
         dtypeOf(dot.getLhs()) == DType::F32;
}

std::optional<DType> reductionTypeOf(Operation *op) {
  ModuleOp module =
      isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  auto type = module->getAttrOfType<mlir::TypeAttr>(attr::ReductionType);
  if (!type)
    return std::nullopt;
  return type.getValue().isBF16() ? DType::BF16 : DType::F16;
}

DType sumTypeOf(Operation *op, const TensorType &type) {
  DType wide = accumulatorOf(type.dtype);
  // A scalar, such as the loss, gains nothing from being narrow.
  return wide == DType::F32 && type.shape.rank() > 0
             ? reductionTypeOf(op).value_or(wide)
             : wide;
}

void appendResult(FuncOp function, Value value, StringRef name,
                  ArrayRef<mlir::NamedAttribute> more) {
  mlir::NamedAttrList attributes(more);
  attributes.set(attr::Name,
                 mlir::StringAttr::get(function.getContext(), name));
  Operation &exit = function.front().back();
  exit.insertOperands(exit.getNumOperands(), value);
  (void)function.insertResult(function.getNumResults(), value.getType(),
                              attributes.getDictionary(function.getContext()));
}

std::vector<Port> Port::argumentsOf(FuncOp function) {
  std::vector<Port> ports;
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    ports.push_back(argument(function, i));
  return ports;
}

std::vector<Port> Port::resultsOf(FuncOp function) {
  std::vector<Port> ports;
  for (unsigned i = 0; i < function.getNumResults(); ++i)
    ports.push_back(result(function, i));
  return ports;
}

std::vector<Port> Port::allOf(FuncOp function) {
  std::vector<Port> ports = argumentsOf(function);
  llvm::append_range(ports, resultsOf(function));
  return ports;
}

Attribute Port::lookUp(StringRef name) const {
  FuncOp owner = function;
  return isResult ? owner.getResultAttr(index, name)
                  : owner.getArgAttr(index, name);
}

std::optional<unsigned> Port::getIndex(StringRef name) const {
  if (auto number = get<mlir::IntegerAttr>(name))
    return number.getValue().getZExtValue();
  return std::nullopt;
}

Value Port::value() const {
  mlir::Block &body = FuncOp(function).front();
  return isResult ? body.back().getOperand(index) : body.getArgument(index);
}

std::string Port::name() const {
  if (auto name = get<mlir::StringAttr>(attr::Name))
    return name.str();
  return (isResult ? "result" : "arg") + std::to_string(index);
}

TensorType Port::globalType() const {
  auto global = get<mlir::TypeAttr>(attr::Global);
  mlir::FunctionType signature = FuncOp(function).getFunctionType();
  return fromMLIR(global     ? global.getValue()
                  : isResult ? signature.getResult(index)
                             : signature.getInput(index))
      .value_or(TensorType());
}

Sharding Port::sharding() const {
  auto spec = get<ShardingAttr>(attr::Sharding);
  return resolveIn(function, spec ? spec.getValue() : PartitionSpec(),
                   globalType().shape.rank());
}

void editPorts(FuncOp function,
               llvm::function_ref<void(Port, mlir::NamedAttrList &)> edit) {
  SmallVector<mlir::DictionaryAttr> arguments, results;
  for (Port port : Port::allOf(function)) {
    mlir::NamedAttrList attributes(port.isResult
                                       ? function.getResultAttrDict(port.index)
                                       : function.getArgAttrDict(port.index));
    edit(port, attributes);
    (port.isResult ? results : arguments)
        .push_back(attributes.getDictionary(function.getContext()));
  }
  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
}

Sharding shardingOf(Value value) {
  if (auto argument = dyn_cast<mlir::BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    unsigned number = argument.getArgNumber();
    if (auto function = dyn_cast<FuncOp>(owner))
      return Port::argument(function, number).sharding();
    auto scan = dyn_cast<ScanOp>(owner);
    if (scan && number >= scan.getInits().size())
      return withRank(shardingOf(scan.getOperand(number)),
                      shapeOf(value).rank());
    return shardingOf(owner->getResult(number));
  }
  auto result = cast<mlir::OpResult>(value);
  int rank = shapeOf(value).rank();
  auto specs =
      result.getOwner()->getAttrOfType<mlir::ArrayAttr>(attr::Sharding);
  if (!specs)
    return Sharding::replicated(rank);
  return resolveIn(
      result.getOwner(),
      cast<ShardingAttr>(specs[result.getResultNumber()]).getValue(), rank);
}

Sharding pinned(PinOp op, Sharding sharding) {
  Axes axes = resolveIn(op, op.getAxes());
  sharding = sharding.unsplit(axes);
  if (op.getDim() >= 0)
    sharding.dims[op.getDim()] = axes;
  return sharding;
}

ShardingAttr toAttribute(Operation *context, const Sharding &sharding) {
  return ShardingAttr::get(context->getContext(),
                           describe(sharding, meshOf(context)));
}

void setShardings(Operation *op, ArrayRef<Sharding> shardings) {
  if (llvm::all_of(shardings, std::mem_fn(&Sharding::isReplicated))) {
    op->removeAttr(attr::Sharding);
    return;
  }
  SmallVector<Attribute> specs;
  for (const Sharding &sharding : shardings)
    specs.push_back(toAttribute(op, sharding));
  op->setAttr(attr::Sharding, mlir::ArrayAttr::get(op->getContext(), specs));
}

Sharding resolveIn(Operation *op, const PartitionSpec &spec, int rank) {
  return resolve(spec, meshOf(op), rank).value_or(Sharding::replicated(rank));
}

Axes resolveIn(Operation *op, const AxisNames &names) {
  return resolve(names, meshOf(op)).value_or(Axes());
}

LogicalResult emitIfError(Operation *op, const absl::Status &status) {
  if (status.ok())
    return success();
  return op->emitOpError(std::string(status.message()));
}

} // namespace weft::ir
