// Replaces the function with one for each stage. Each has its own parts of the
// arguments and results, and its own scan over the microbatches:
//
//   weft.scan 8 carry(%sum) over(%tokens) {
//     weft.stage_transfer () then 0
//     %x = ...                                  the forward pass of its layers
//     %dx = weft.stage_transfer (%x) then 3
//     ...                                       their gradient
//     weft.stage_transfer () then 4
//   }

#include "ProgramPass.h"
#include "StagePrograms.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

#define GEN_PASS_DEF_SPLITSTAGES
#include "weft/Transforms/Passes.h.inc"

namespace {

/// How an argument or result is dealt out to the stages.
struct Parts {
  Parts(Port port, int stages) : port(port) {
    StageMap given = stagesOf(port).value_or(StageMap());
    isCut = given.isCut();
    list = std::move(given.parts);
    if (list.empty())
      for (int stage = 0; stage < stages; ++stage)
        list.push_back({stage, 0, port.globalType().shape[0]});
  }

  Shape shapeOf(const StageMap::Part &part) const {
    Shape shape = ir::shapeOf(port.value());
    return isCut ? shape.with(0, part.end - part.begin) : shape;
  }

  /// The number of the part that the op slices from a cut argument.
  std::optional<size_t> slicedBy(Operation *op) const {
    auto slice = dyn_cast<SliceOp>(op);
    if (!slice || !isa<FuncOp>(op->getParentOp()) || segmentOf(op) ||
        slice.getStride()[0] != 1)
      return std::nullopt;
    int64_t begin = slice.getStart()[0];
    auto part =
        std::ranges::lower_bound(list, begin, {}, &StageMap::Part::begin);
    if (part == list.end() || part->begin != begin ||
        ir::shapeOf(slice) != shapeOf(*part))
      return std::nullopt;
    return part - list.begin();
  }

  Port port;
  std::vector<StageMap::Part> list;
  bool isCut;
};

/// An argument or result of a stage.
struct Slot {
  Port port;
  StageMap::Part part;
  bool isCut;
  Value value;
};

using Slots = std::vector<SmallVector<Slot>>;

} // namespace

static bool portsAreAssigned(FuncOp function, int stages) {
  return llvm::all_of(Port::allOf(function), [&](Port port) {
    Parts parts(port, stages);
    if (!parts.isCut)
      return true;
    if (!port.isResult)
      return llvm::all_of(port.value().getUsers(), [&](Operation *user) {
        return parts.slicedBy(user).has_value();
      });
    auto join = port.value().getDefiningOp<ConcatenateOp>();
    return join &&
           llvm::all_of_zip(join.getOperands(), parts.list,
                            [&](Value value, const StageMap::Part &part) {
                              return shapeOf(value) == parts.shapeOf(part);
                            });
  });
}

static bool loopIsAssigned(ScanOp loop) {
  mlir::Block &body = *loop.getBody();
  for (Operation &op : body.without_terminator())
    for (Value input : inputsOf(&op)) {
      auto argument = dyn_cast<mlir::BlockArgument>(input);
      if (input.getParentBlock() != &body)
        continue;
      if (!argument ? segmentOf(input.getDefiningOp()) > segmentOf(&op)
                    : argument.getArgNumber() < loop.getInits().size() &&
                          (!segmentOf(&op) ||
                           segmentOf(&op) !=
                               segmentOf(yieldsOf(body)[argument.getArgNumber()]
                                             .getDefiningOp())))
        return false;
    }
  return true;
}

static Slots addArguments(FuncOp function, int stages,
                          StagePrograms &programs) {
  Slots slots(stages);
  for (Port port : Port::argumentsOf(function)) {
    Parts parts(port, stages);
    Value whole = port.value();
    SmallVector<Value> own;
    for (const StageMap::Part &part : parts.list) {
      own.push_back(
          programs.blockOf(part.stage)
              .addArgument(toMLIR(function.getContext(),
                                  {dtypeOf(whole), parts.shapeOf(part)}),
                           whole.getLoc()));
      slots[part.stage].push_back({port, part, parts.isCut, own.back()});
      if (!parts.isCut)
        programs.provide(whole, part.stage, own.back());
    }
    if (parts.isCut)
      for (Operation *user : whole.getUsers())
        if (std::optional i = parts.slicedBy(user))
          programs.provide(user->getResult(0), parts.list[*i].stage, own[*i]);
  }
  return slots;
}

static Slots obtainResults(FuncOp function, int stages,
                           StagePrograms &programs) {
  Slots slots(stages);
  for (Port port : Port::resultsOf(function)) {
    Parts parts(port, stages);
    for (auto [i, part] : llvm::enumerate(parts.list)) {
      Value value = parts.isCut ? port.value().getDefiningOp()->getOperand(i)
                                : port.value();
      slots[part.stage].push_back(
          {port, part, parts.isCut, programs.obtain(value, part.stage)});
    }
  }
  return slots;
}

/// A stage gets only the batch arguments that it reads. One that none reads
/// stays with the last.
static void dropUnreadBatches(Slots &slots) {
  DenseMap<unsigned, int> holders;
  for (const SmallVector<Slot> &own : slots)
    for (const Slot &slot : own)
      ++holders[slot.port.index];
  for (SmallVector<Slot> &own : slots)
    llvm::erase_if(own, [&](const Slot &slot) {
      if (!slot.port.get(attr::Batch) || slot.isCut ||
          !slot.value.use_empty() || holders[slot.port.index] == 1)
        return false;
      --holders[slot.port.index];
      auto argument = cast<mlir::BlockArgument>(slot.value);
      argument.getOwner()->eraseArgument(argument.getArgNumber());
      return true;
    });
}

static void buildStage(FuncOp function, int stage,
                       std::unique_ptr<mlir::Block> block,
                       ArrayRef<Slot> arguments, ArrayRef<Slot> results) {
  mlir::OpBuilder b(function);
  DenseMap<std::tuple<unsigned, int64_t, int64_t>, int64_t> numbers;
  for (auto [number, slot] : llvm::enumerate(arguments))
    numbers[{slot.port.index, slot.part.begin, slot.part.end}] =
        int64_t(number);
  auto attributesOf = [&](const Slot &slot) {
    auto [port, part, isCut, value] = slot;
    mlir::NamedAttrList all(port.isResult
                                ? function.getResultAttrDict(port.index)
                                : function.getArgAttrDict(port.index));
    all.erase(attr::Stages);
    all.erase(attr::Like);
    all.set(attr::Name, b.getStringAttr(port.name()));
    all.set(attr::Part,
            b.getDenseI64ArrayAttr({port.index, part.begin, part.end}));
    if (isCut)
      all.set(attr::Global,
              mlir::TypeAttr::get(toMLIR(b.getContext(), port.globalType())));
    if (std::optional like = port.getIndex(attr::Like))
      if (auto found = numbers.find({*like, part.begin, part.end});
          found != numbers.end())
        all.set(attr::Like, b.getI64IntegerAttr(found->second));
    return all.getDictionary(b.getContext());
  };
  FuncOp made = function.cloneWithoutRegions();
  b.insert(made);
  made.setName((function.getName() + "." + llvm::Twine(stage)).str());
  made->setAttr(attr::Stage, b.getI64IntegerAttr(stage));
  made.setFunctionType(b.getFunctionType(block->getArgumentTypes(),
                                         block->back().getOperandTypes()));
  made.getBody().push_back(block.release());
  made.setAllArgAttrs(llvm::map_to_vector(arguments, attributesOf));
  made.setAllResultAttrs(llvm::map_to_vector(results, attributesOf));
  if (stage > 0)
    made->removeAttr(attr::NamedValues);
}

namespace {

class SplitStages : public ProgramPass<impl::SplitStagesBase<SplitStages>> {
public:
  using ProgramPass::ProgramPass;

private:
  LogicalResult runOn(FuncOp function) override {
    int stages = pipelineOf(function).route.stages;
    if (stages == 1 || stageOf(function))
      return success();
    ScanOp loop = microbatchLoopOf(function);
    if (!getOperation()->hasAttr(attr::Layers) ||
        !portsAreAssigned(function, stages) || (loop && !loopIsAssigned(loop)))
      return function.emitError(
          "expected a function as --weft-assign-stages leaves it");
    std::optional<OpCosts> costs = OpCosts::on(topology, function);
    if (!costs)
      return failure();

    StagePrograms programs(function, *costs);
    Slots arguments = addArguments(function, stages, programs);
    for (Operation &op : function.front())
      programs.add(&op);
    Slots results = obtainResults(function, stages, programs);
    for (int stage = 0; stage < stages; ++stage) {
      mlir::OpBuilder b(&getContext());
      b.setInsertionPointToEnd(&programs.blockOf(stage));
      mlir::func::ReturnOp::create(
          b, function.getLoc(),
          llvm::map_to_vector(results[stage],
                              [](const Slot &slot) { return slot.value; }));
    }
    dropUnreadBatches(arguments);
    for (int stage = 0; stage < stages; ++stage)
      buildStage(function, stage, programs.takeBlock(stage), arguments[stage],
                 results[stage]);
    function.erase();
    return success();
  }
};

} // namespace
} // namespace weft::ir
