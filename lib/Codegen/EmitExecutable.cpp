#include "weft/Codegen/EmitExecutable.h"
#include "Ports.h"
#include "TaskList.h"
#include "weft/Dialect/Stages.h"
#include "weft/Executable/Playback.h"

#include "CodeGenerator.h"
#include "Temporaries.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/FusedAttention.h"
#include "weft/Dialect/Library.h"
#include "weft/Transforms/Epilogue.h"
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
          .offsets = bool(op.getOffsets()),
          .softCap = op.getSoftCap().convertToDouble()};
}

static AttentionStep attentionStep(FusedAttentionOp op) {
  AttentionLayout layout = *AttentionLayout::of(op);
  auto gradient = dyn_cast<AttentionGradOp>(layout.attention);
  AttentionStep step = gradient
                           ? attentionStep(gradient)
                           : attentionStep(cast<AttentionOp>(layout.attention));
  for (auto [columns, run] : llvm::zip(
           std::array{&step.q, &step.k, &step.v, &step.dq, &step.dk, &step.dv},
           llvm::concat<ColumnRun>(layout.operands, layout.gradients)))
    *columns = {run.first, run.pitch};
  step.sumsRows = bool(layout.out);
  return step;
}

template <class Op>
static CollectiveStep collectiveStep(Op op) {
  CollectiveStep step{op.kind(), typeOf(op.getOperand()),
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

static CallStep callStep(CallOp op) {
  CallStep step{.name = op.getCallee().str(), .work = op.work()};
  llvm::append_range(step.operands, llvm::map_range(op.getInputs(), typeOf));
  llvm::append_range(step.results, llvm::map_range(op.getOutputs(), typeOf));
  for (const auto &[name, value] : Options(op.getOptionsAttr()).values)
    step.options.push_back({name, value});
  return step;
}

static BufferRef toBufferRef(Attribute attribute, Value value) {
  using To = BufferRef::Space;
  auto buffer = cast<BufferAttr>(attribute);
  To space = buffer.getSpace() == Space::Arena   ? To::Arena
             : buffer.getSpace() == Space::Input ? To::Input
                                                 : To::Output;
  return {space, buffer.getPosition(), typeOf(value).bytes(),
          buffer.getStrides(), buffer.getSlots()};
}

namespace {

class Emitter {
public:
  Emitter(FuncOp function, Executable &executable, CodeGenerator &generator,
          ScheduleTables &scheduleTables)
      : function(function), executable(executable), generator(generator),
        scheduleTables(scheduleTables),
        tasks(executable, executable.stages.emplace_back()) {}

  /// Adds the function as the executable's next stage.
  LogicalResult run() {
    auto arena = function->getAttrOfType<mlir::IntegerAttr>(attr::ArenaBytes);
    if (!arena)
      return function.emitError(
          "expected a function that has been through --weft-lower");
    Stage &stage = executable.stages.back();
    stage.arenaBytes = arena.getInt();
    if (auto activations =
            function->getAttrOfType<mlir::IntegerAttr>(attr::ActivationBytes))
      stage.activationBytes = activations.getInt();
    for (Port port : Port::allOf(function)) {
      if (!port.isResult)
        buffers[port.value()] = {BufferRef::Space::Input, port.index,
                                 typeOf(port.value()).bytes()};
      else if (std::optional input = port.getIndex(attr::Overwrites))
        stage.aliases.push_back({int(*input), int(port.index)});
    }
    if (failed(addBlock(function.front())))
      return failure();
    tasks.finish();
    llvm::append_range(executable.temporaries,
                       listTemporaries(function, stepsOf, buffers));
    return success();
  }

private:
  void addConstant(ConstantOp op) {
    HostTensor value = toHost(cast<mlir::DenseElementsAttr>(op.getValue()));
    std::vector<std::byte> &pool = executable.constants;
    pool.resize(llvm::alignTo(pool.size(), Executable::Alignment));
    buffers[op] = {BufferRef::Space::Constant, std::ssize(pool),
                   value.type().bytes()};
    llvm::append_range(pool, value.bytes());
  }

  LogicalResult addAndNote(Operation *op) {
    int64_t first = std::ssize(executable.steps);
    if (failed(add(op)))
      return failure();
    int64_t last = std::max<int64_t>(std::ssize(executable.steps) - 1,
                                     executable.stages.back().firstStep);
    stepsOf[op] = {std::min(first, last), last};
    return success();
  }

  LogicalResult addBlock(mlir::Block &block) {
    return success(llvm::all_of(block.without_terminator(), [&](Operation &op) {
      return succeeded(addAndNote(&op));
    }));
  }

  void addCopy(const BufferRef &from, const BufferRef &to,
               const SourceLocation &location) {
    if (from != to && to.bytes > 0)
      executable.steps.push_back({CopyStep(), {from}, {to}, location});
  }

  /// The slice of a stack that the current iteration of a loop, about to start,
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

  /// Gives the loop's arguments their buffers, and makes the step's results
  /// those of one iteration.
  void enterLoop(Operation *op, Step &step) {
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
  }

  /// It has no loop step: the stage's tasks repeat its segments.
  LogicalResult addMicrobatchLoop(ScanOp loop, Step step) {
    mlir::Block &body = *loop.getBody();
    enterLoop(loop, step);
    tasks.startLoop();
    executable.pipeline.microbatches = loop.getLength();
    // A carry is stored before the next microbatch can come to read it.
    llvm::SmallBitVector isStored(step.results.size());
    auto store = [&] {
      for (auto [i, yield] : llvm::enumerate(yieldsOf(body)))
        if (!isStored[i] && buffers.contains(yield)) {
          addCopy(buffers.lookup(yield), step.results[i], step.location);
          isStored.set(i);
        }
    };
    ++depth;
    for (Operation &op : body.without_terminator()) {
      if (isa<StageTransferOp>(op))
        store();
      if (failed(addAndNote(&op)))
        return failure();
    }
    store();
    --depth;
    tasks.endLoop(scheduleTables.of(loop));
    return success();
  }

  void addExchange(Operation *op, Step step) {
    if (auto transfer = dyn_cast<StageTransferOp>(op)) {
      ValueRange values = op->getNumOperands() > 0
                              ? ValueRange(op->getOperands())
                              : op->getResults();
      return tasks.transfer(segmentAfter(transfer), step.operands, step.results,
                            values.empty() ? step.location
                                           : toSource(values[0].getLoc()));
    }
    if (auto send = dyn_cast<SendOp>(op))
      step.work = SendStep{int(send.getStage())};
    else
      step.work = ReceiveStep{int(cast<ReceiveOp>(op).getStage())};
    tasks.addExchange(std::move(step));
  }

  LogicalResult addLoop(Operation *op, Step step) {
    auto scan = dyn_cast<ScanOp>(op);
    mlir::Block &body = op->getRegion(0).front();
    enterLoop(op, step);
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
    if (isView(op)) {
      for (auto [view, operand] :
           llvm::zip(op->getResults(), op->getOperands()))
        buffers[view] = buffers.lookup(operand);
      return success();
    }

    Step step{.location = toSource(op->getLoc())};
    auto assigned = op->getAttrOfType<mlir::ArrayAttr>(attr::Buffers);
    if (!assigned && op->getNumResults() > 0)
      return op->emitOpError("has no buffers");
    for (Value operand : op->getOperands())
      step.operands.push_back(buffers.lookup(operand));
    for (mlir::OpResult result : op->getResults())
      step.results.push_back(buffers[result] = toBufferRef(
                                 assigned[result.getResultNumber()], result));
    if (talksToStages(op)) {
      addExchange(op, std::move(step));
      return success();
    }
    if (op->hasAttr(attr::MicrobatchLoop) && stageOf(function))
      return addMicrobatchLoop(cast<ScanOp>(op), std::move(step));
    if (llvm::all_of(step.results,
                     [](const BufferRef &result) { return result.bytes == 0; }))
      return success();
    if (isa<ScanOp, WhileOp>(op))
      return addLoop(op, std::move(step));
    if (auto branch = dyn_cast<SwitchOp>(op))
      return addBranches(branch, step);
    if (!describeWork(op, step))
      return op->emitOpError("cannot run on a device as it is");
    step.instructions = instructionsIn(op);
    executable.steps.push_back(std::move(step));
    generator.add(op, executable);
    return success();
  }

  bool describeWork(Operation *op, Step &step) {
    auto is = [&](auto work) {
      step.work = std::move(work);
      return true;
    };
    return llvm::TypeSwitch<Operation *, bool>(op)
        .Case([&](FusionOp fusion) {
          copyScatterOperand(fusion, step);
          return is(KernelStep());
        })
        .Case([&](FusionGroupOp) {
          return targetOf(op).isGpu() && is(KernelStep());
        })
        .Case([&](MatmulOp matmul) {
          std::optional<Epilogue> epilogue = Epilogue::of(matmul);
          if (!epilogue)
            return false;
          // A prologue's result is its operand's f32 memory.
          auto isWide = [&](unsigned i) {
            return dtypeOf(baseOf(op->getOperand(i))) !=
                   dtypeOf(op->getOperand(i));
          };
          epilogue->step.lhs.isWide = isWide(0);
          epilogue->step.rhs.isWide = isWide(1);
          return is(epilogue->step);
        })
        .Case<AttentionOp, AttentionGradOp, FusedAttentionOp>(
            [&](auto it) { return is(attentionStep(it)); })
        .Case<AllGatherOp, AllReduceOp, ReduceScatterOp, AllToAllOp, PermuteOp>(
            [&](auto it) { return is(collectiveStep(it)); })
        .Case([&](AxisIndexOp it) {
          return is(AxisIndexStep{resolveIn(it, it.getAxes())});
        })
        .Case([&](CallOp it) { return is(callStep(it)); })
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
  Executable &executable;
  CodeGenerator &generator;
  ScheduleTables &scheduleTables;
  TaskList tasks;
  DenseMap<Value, BufferRef> buffers;
  DenseMap<Operation *, StepRange> stepsOf;

  /// How many loops enclose the op being added.
  size_t depth = 0;
};

} // namespace

FailureOr<Executable> emitExecutable(ModuleOp module,
                                     const CodeOptions &options) {
  std::unique_ptr generator =
      options.detail == CodeOptions::Detail::Steps ? createNoGenerator()
      : options.target == Target::Cuda
          ? createGpuGenerator(targetOf(module), options)
          : createCpuGenerator(module.getContext(), options.instructionSet);
  auto functions = llvm::to_vector(module.getOps<FuncOp>());
  StringRef name = functions[0].getName();
  Executable executable{
      (functions.size() > 1 ? name.rsplit('.').first : name).str(),
      options.target, meshOf(module)};
  if (auto [axis, schedule, route] = pipelineOf(module); functions.size() > 1)
    executable.pipeline = {axis, schedule, route.chunks};
  if (failed(describePorts(functions, executable)))
    return failure();
  ScheduleTables scheduleTables;
  for (FuncOp function : functions)
    if (failed(Emitter(function, executable, *generator, scheduleTables).run()))
      return failure();
  if (auto layers = module->getAttrOfType<mlir::ArrayAttr>(attr::Layers))
    for (auto [stage, text] : llvm::zip(
             executable.stages, layers.getAsValueRange<mlir::StringAttr>()))
      stage.layers = text;
  if (absl::Status status = checkExchanges(executable); !status.ok())
    return mlir::emitError(module.getLoc(), "the stages disagree on ")
           << std::string(status.message());
  if (failed(generator->finish(executable)))
    return failure();
  return executable;
}

} // namespace weft::ir
