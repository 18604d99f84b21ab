#include "weft/Codegen/EmitExecutable.h"

#include "CodeGenerator.h"
#include "Temporaries.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Transforms/MatmulLayout.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weft::ir {

template <class Op>
static AttentionStep attentionStep(Op op) {
  Shape q = shapeOf(op.getQ()), k = shapeOf(op.getK()),
        bias = op.getBias() ? shapeOf(op.getBias()) : Shape{0, 0};
  return {.gradient = std::is_same_v<Op, AttentionGradOp>,
          .dtype = dtypeOf(op.getQ()),
          .batch = q[0],
          .queries = q[1],
          .keys = k[1],
          .heads = q[2],
          .keyHeads = k[2],
          .headSize = q[3],
          .scale = op.getScale().convertToDouble(),
          .causal = op.getCausal(),
          .window = op.getWindow(),
          .biasBatch = bias[0],
          .biasHeads = bias[1],
          .biasGradient = op->getNumResults() == 4,
          .segments = bool(op.getQSegments()),
          .dropout = op.getDropout().convertToDouble(),
          .offsets = bool(op.getOffsets())};
}

template <class Op>
static CollectiveStep collectiveStep(Op op, CollectiveStep::Kind kind) {
  CollectiveStep step{kind, typeOf(op.getOperand()),
                      resolveIn(op, op.getAxes())};
  if constexpr (requires { op.getTarget(); }) {
    step.targetAxes = resolveIn(op, op.getTarget());
    step.sources = op.getSources().value_or(ArrayRef<int64_t>());
  }
  if constexpr (requires { op.getSplit(); })
    step.splitDim = int(op.getSplit());
  if constexpr (requires { op.getJoin(); })
    step.joinDim = int(op.getJoin());
  if constexpr (requires { op.getCombiner(); })
    step.combiner = op.getCombiner();
  return step;
}

static BufferRef toBufferRef(Attribute attribute, Value value) {
  using To = BufferRef::Space;
  auto buffer = cast<BufferAttr>(attribute);
  To space = buffer.getSpace() == Space::Arena   ? To::Arena
             : buffer.getSpace() == Space::Input ? To::Input
                                                 : To::Output;
  return {space, buffer.getPosition(), typeOf(value).bytes(),
          buffer.getStrides()};
}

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

namespace {

class Emitter {
public:
  Emitter(FuncOp function, const CodeOptions &options)
      : function(function), executable{.target = options.target},
        generator(options.planOnly ? createNoGenerator()
                  : options.target == Target::Cuda
                      ? createGpuGenerator(options.deterministic)
                      : createCpuGenerator(function.getContext(),
                                           options.instructionSet)) {}

  FailureOr<Executable> run() {
    auto arena = function->getAttrOfType<mlir::IntegerAttr>(attr::ArenaBytes);
    if (!arena)
      return function.emitError(
          "expected a function that has been through --weft-lower");
    executable.name = function.getName();
    executable.mesh = meshOf(function);
    executable.arenaBytes = arena.getInt();
    if (auto activations =
            function->getAttrOfType<mlir::IntegerAttr>(attr::ActivationBytes))
      executable.activationBytes = activations.getInt();
    for (Port port : Port::allOf(function))
      addPort(port);
    if (failed(addBlock(function.front())))
      return failure();

    if (auto all = function->getAttrOfType<mlir::ArrayAttr>(attr::NamedValues))
      for (auto named : all.getAsRange<NamedValueAttr>())
        addNamedValue(named);
    executable.temporaries = listTemporaries(function, stepsOf, buffers);
    if (failed(generator->finish(executable)))
      return failure();
    return std::move(executable);
  }

private:
  void addNamedValue(NamedValueAttr named) {
    TensorType type = fromMLIR(named.getType()).value_or(TensorType());
    weft::Port &port = executable.namedValues.emplace_back(
        weft::Port{named.getName().str(), type,
                   resolveIn(function, named.getSharding().getValue(),
                             type.shape.rank())});
    port.reasons = toReasons(named.getOrigins());
    port.reasons.resize(type.shape.rank());
  }

  void addPort(Port port) {
    (port.isResult ? executable.outputs : executable.inputs)
        .push_back(toPort(port));
    if (!port.isResult)
      buffers[port.value()] = {BufferRef::Space::Input, port.index,
                               typeOf(port.value()).bytes()};
    else if (std::optional input = port.getIndex(attr::Overwrites))
      executable.aliases.push_back({int(*input), int(port.index)});
  }

  void addConstant(ConstantOp op) {
    HostTensor value = toHost(cast<mlir::DenseElementsAttr>(op.getValue()));
    std::vector<std::byte> &pool = executable.constants;
    pool.resize(llvm::alignTo(pool.size(), Executable::Alignment));
    buffers[op] = {BufferRef::Space::Constant, std::ssize(pool),
                   value.type().bytes()};
    llvm::append_range(pool, value.bytes());
  }

  LogicalResult addBlock(mlir::Block &block) {
    for (Operation &op : block.without_terminator()) {
      int64_t first = std::ssize(executable.steps);
      if (failed(add(&op)))
        return failure();
      int64_t last = std::max<int64_t>(std::ssize(executable.steps) - 1, 0);
      stepsOf[&op] = {std::min(first, last), last};
    }
    return success();
  }

  void addCopy(const BufferRef &from, const BufferRef &to,
               const SourceLocation &location) {
    if (from != to && to.bytes > 0)
      executable.steps.push_back({CopyStep(), {from}, {to}, location});
  }

  /// The slice of a stack that the current round of a loop, about to start,
  /// works on.
  BufferRef sliceOf(BufferRef stack, Value slice) const {
    stack.bytes = typeOf(slice).bytes();
    stack.strides.resize(depth);
    stack.strides.push_back(stack.bytes);
    return stack;
  }

  /// Returns how many steps the region takes.
  FailureOr<int64_t> addRegion(mlir::Block &body,
                               ArrayRef<BufferRef> destinations,
                               const SourceLocation &location) {
    int64_t first = std::ssize(executable.steps);
    if (failed(addBlock(body)))
      return failure();
    for (auto [yield, destination] : llvm::zip(yieldsOf(body), destinations))
      addCopy(buffers.lookup(yield), destination, location);
    return std::ssize(executable.steps) - first;
  }

  LogicalResult addLoop(Operation *op, Step step) {
    auto scan = dyn_cast<ScanOp>(op);
    mlir::Block &body = op->getRegion(0).front();
    size_t carries = scan ? scan.getInits().size() : op->getNumOperands();
    for (auto [i, argument] : llvm::enumerate(body.getArguments())) {
      buffers[argument] =
          i < carries ? step.results[i] : sliceOf(step.operands[i], argument);
      if (i < carries)
        addCopy(step.operands[i], step.results[i], step.location);
    }
    for (size_t i = carries; i < step.results.size(); ++i)
      step.results[i] = sliceOf(step.results[i], yieldsOf(body)[i]);

    size_t position = executable.steps.size();
    executable.steps.push_back(
        {LoopStep(),
         scan ? std::vector<BufferRef>() : std::vector{step.results[0]},
         {},
         step.location});
    ++depth;
    std::optional<int64_t> length =
        addRegion(body, step.results, step.location);
    --depth;
    executable.steps[position].work =
        LoopStep{length.value_or(0), scan ? scan.getLength() : 0,
                 scan && scan.getReverse()};
    return success(length.has_value());
  }

  LogicalResult addBranches(SwitchOp op, const Step &step) {
    size_t position = executable.steps.size();
    executable.steps.push_back(
        {BranchStep(), step.operands, {}, step.location});
    for (mlir::Region &branch : op.getBranches()) {
      std::optional<int64_t> length =
          addRegion(branch.front(), step.results, step.location);
      if (!length)
        return failure();
      std::get<BranchStep>(executable.steps[position].work)
          .lengths.push_back(*length);
    }
    return success();
  }

  LogicalResult add(Operation *op) {
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      addConstant(constant);
      return success();
    }
    if (isa<ReshapeOp, BarrierOp>(op)) {
      for (auto [view, operand] :
           llvm::zip(op->getResults(), op->getOperands()))
        buffers[view] = buffers.lookup(operand);
      return success();
    }

    Step step{.location = toSource(op->getLoc())};
    auto assigned = op->getAttrOfType<mlir::ArrayAttr>(attr::Buffers);
    if (!assigned)
      return op->emitOpError("has no buffers");
    for (Value operand : op->getOperands())
      step.operands.push_back(buffers.lookup(operand));
    for (auto [attribute, result] : llvm::zip(assigned, op->getResults()))
      step.results.push_back(buffers[result] = toBufferRef(attribute, result));
    if (llvm::all_of(step.results,
                     [](const BufferRef &result) { return result.bytes == 0; }))
      return success();
    if (isa<ScanOp, WhileOp>(op))
      return addLoop(op, std::move(step));
    if (auto branch = dyn_cast<SwitchOp>(op))
      return addBranches(branch, step);
    if (!describeWork(op, step))
      return op->emitOpError("cannot run on a device as it is");
    executable.steps.push_back(std::move(step));
    generator->add(op, executable);
    return success();
  }

  bool describeWork(Operation *op, Step &step) {
    using enum CollectiveStep::Kind;
    auto is = [&](auto work) {
      step.work = std::move(work);
      return true;
    };
    return llvm::TypeSwitch<Operation *, bool>(op)
        .Case([&](FusionOp fusion) {
          copyScatterOperand(fusion, step);
          return is(KernelStep());
        })
        .Case([&](DotOp dot) {
          std::optional<MatmulLayout> layout = asMatmul(dot);
          if (layout && layout->swapped)
            std::swap(step.operands[0], step.operands[1]);
          return layout && is(layout->step);
        })
        .Case<AttentionOp, AttentionGradOp>(
            [&](auto it) { return is(attentionStep(it)); })
        .Case([&](AllGatherOp it) { return is(collectiveStep(it, AllGather)); })
        .Case([&](AllReduceOp it) { return is(collectiveStep(it, AllReduce)); })
        .Case([&](ReduceScatterOp it) {
          return is(collectiveStep(it, ReduceScatter));
        })
        .Case([&](AllToAllOp it) { return is(collectiveStep(it, AllToAll)); })
        .Case([&](PermuteOp it) { return is(collectiveStep(it, Permute)); })
        .Case([&](AxisIndexOp it) {
          return is(AxisIndexStep{resolveIn(it, it.getAxes())});
        })
        .Case([&](ArgsortOp it) {
          return is(SortStep{typeOf(it.getOperand()), it.getDescending()});
        })
        .Case([&](CopyOp) { return is(CopyStep()); })
        .Default(false);
  }

  /// A scatter's kernel updates its result in place.
  void copyScatterOperand(FusionOp fusion, const Step &step) {
    for (ScatterOp scatter : fusion.getOps<ScatterOp>()) {
      BufferRef from =
          step.operands[cast<mlir::BlockArgument>(scatter.getOperand())
                            .getArgNumber()];
      addCopy(from, step.results[0], step.location);
    }
  }

  FuncOp function;
  Executable executable;
  DenseMap<Value, BufferRef> buffers;
  DenseMap<Operation *, StepRange> stepsOf;
  std::unique_ptr<CodeGenerator> generator;
  /// How many loops enclose the op being added.
  size_t depth = 0;
};

} // namespace

FailureOr<Executable> emitExecutable(FuncOp function,
                                     const CodeOptions &options) {
  return Emitter(function, options).run();
}

} // namespace weft::ir
