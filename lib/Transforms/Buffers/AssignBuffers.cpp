// Gives every value its memory. Values that follow one another in the same
// memory share a Storage, which ends up as an input, an output, or a piece of
// the arena.
//
// What a region yields has a destination: the memory of a carry, of a branch's
// result, or of a slice of a stack. It is computed there if that is free by
// then; otherwise the code generator copies it.

#include "MultiBuffering.h"
#include "ProgramPass.h"
#include "weft/Analysis/BatchDims.h"
#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/FusionPlan.h"
#include "weft/Transforms/ArenaLayout.h"
#include "weft/Transforms/Epilogue.h"

#include <deque>

namespace weft::ir {

#define GEN_PASS_DEF_ASSIGNBUFFERS
#include "weft/Transforms/Passes.h.inc"

using mlir::Block;

/// An argument that moves to another place must be read before its own is
/// written.
static void copyMovedArguments(Block &body, size_t carries) {
  mlir::OpBuilder builder(&body, body.begin());
  for (mlir::OpOperand &yield : body.back().getOpOperands()) {
    auto argument = dyn_cast<mlir::BlockArgument>(baseOf(yield.get()));
    if (!argument || argument.getOwner() != &body ||
        (argument.getArgNumber() == yield.getOperandNumber() &&
         argument.getArgNumber() < carries))
      continue;
    Value copy = CopyOp::create(builder, argument.getLoc(), argument);
    yield.set(copy.getType() == yield.get().getType()
                  ? copy
                  : ReshapeOp::create(builder, copy.getLoc(),
                                      yield.get().getType(), copy));
  }
}

static size_t carriesOf(Operation *op) {
  auto scan = dyn_cast<ScanOp>(op);
  return scan               ? scan.getInits().size()
         : isa<WhileOp>(op) ? op->getNumOperands()
                            : 0;
}

static Overwrites possibleOverwrites(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op))
    return overwritesOf(fusion);
  if (auto group = dyn_cast<FusionGroupOp>(op))
    return overwritesOf(group);
  Overwrites pairs;
  if (auto matmul = dyn_cast<MatmulOp>(op))
    if (std::optional<Epilogue> epilogue = Epilogue::of(matmul))
      for (unsigned i = 2; i < op->getNumOperands(); ++i)
        for (unsigned r = 0; r < op->getNumResults(); ++r)
          if (epilogue->canOverwrite(i, r))
            pairs.emplace_back(i, r);
  if (!isa<ScanOp, WhileOp>(op))
    return pairs;
  size_t carries = carriesOf(op);
  for (unsigned i = 0; i < op->getNumOperands(); ++i)
    for (unsigned r = 0; r < op->getNumResults(); ++r)
      if ((i == r || std::min(i, r) >= carries) &&
          op->getOperand(i).getType() == op->getResult(r).getType())
        pairs.emplace_back(i, r);
  return pairs;
}

/// Whether an op after `point`, which is in the same block, needs `value`.
static bool isReadAfter(Value value, Operation *point) {
  return llvm::any_of(value.getUses(), [&](mlir::OpOperand &use) {
    Operation *user = use.getOwner();
    return isView(user)
               ? isReadAfter(user->getResult(use.getOperandNumber()), point)
               : point->isBeforeInBlock(
                     point->getBlock()->findAncestorOpInBlock(*user));
  });
}

namespace {

struct Storage {
  Lifetime life;
  std::optional<unsigned> input, output;
  /// The last step at which a stage transfer sends it.
  int sentAt = -1;
  /// The slots of its ring, if it needs one.
  int64_t slots = 0;
};

struct Place {
  Storage *storage = nullptr;
  /// In bytes, for each enclosing loop.
  SmallVector<int64_t, 2> strides;
};

struct Destination {
  Place place;
  /// The block argument that is there when the iteration starts, if any.
  Value occupant;
};

class Assignment {
public:
  Assignment(FuncOp function, bool overlaps, ScheduleTables &scheduleTables)
      : function(function), overlaps(overlaps), scheduleTables(scheduleTables) {
  }

  void run() {
    copySharedResults();
    if (overlaps)
      keepScalarsInPlace();
    for (DataFlowOpInterface op : allOps<DataFlowOpInterface>(function))
      for (mlir::Region &region : op->getRegions())
        copyMovedArguments(region.front(), carriesOf(op));
    number(function.front());

    for (mlir::BlockArgument argument : function.getArguments())
      create(argument, -1).input = argument.getArgNumber();
    assign(function.front(), 0);
    for (auto [value, index] : resultOf)
      places[value].storage->output = index;
    reuseDeadInputs();
    record();
    warnOfUnusedDonations();
  }

private:
  bool isDonated(unsigned input) const {
    return bool(Port::argument(function, input).get(attr::Donated));
  }

  /// Each result needs memory that belongs to it alone.
  void copySharedResults() {
    Operation *exit = &function.front().back();
    mlir::OpBuilder builder(exit);
    for (mlir::OpOperand &result : exit->getOpOperands()) {
      Value base = baseOf(result.get());
      auto argument = dyn_cast<mlir::BlockArgument>(base);
      if (resultOf.contains(base) || base.getDefiningOp<ConstantOp>() ||
          (argument && !isDonated(argument.getArgNumber())))
        result.set(CopyOp::create(builder, base.getLoc(), result.get()));
      resultOf[baseOf(result.get())] = result.getOperandNumber();
    }
  }

  /// A counter whose old value is still needed cannot be updated in place. It
  /// would then move at each call, and a CUDA graph holds its address. So its
  /// new value is copied over the old one at the end.
  void keepScalarsInPlace() {
    Operation *exit = &function.front().back();
    mlir::OpBuilder builder(exit);
    for (Port result : Port::resultsOf(function)) {
      std::optional like = result.getIndex(attr::Like);
      Value base = baseOf(result.value());
      Operation *update = base.getDefiningOp();
      if (!like || !isDonated(*like) || !update ||
          shapeOf(base).elements() != 1 ||
          !isReadAfter(function.getArgument(*like), update))
        continue;
      reserved.insert(*like);
      resultOf.erase(base);
      Value copy = CopyOp::create(builder, base.getLoc(), result.value());
      exit->setOperand(result.index, copy);
      resultOf[copy] = result.index;
    }
  }

  /// An op with regions lasts from its own step to after theirs, and uses its
  /// inputs throughout.
  void number(Block &block) {
    for (Operation &op : block) {
      int first = ++clock;
      if (isa<DataFlowOpInterface>(op))
        for (mlir::Region &region : op.getRegions())
          number(region.front());
      spans[&op] = {first, clock += clock != first};
      if (isView(&op))
        continue;
      for (Value input : inputsOf(&op)) {
        Operation *source = baseOf(input).getDefiningOp();
        // Reusing a collective's operand would end it early; see InFlight.h.
        if (overlaps && source && isCollective(source) &&
            !lastUse.contains(baseOf(input))) {
          int &last = lastUse[baseOf(source->getOperand(0))];
          last = std::max(last, first - 1);
        }
        lastUse[baseOf(input)] = clock;
      }
    }
  }

  Storage &create(Value value, int step) {
    Storage &storage =
        storages.emplace_back(Storage{{typeOf(value).bytes(), step, step}});
    occupy(storage, value);
    return storage;
  }

  void occupy(Storage &storage, Value value) {
    int defined =
        value.getDefiningOp() ? spans[value.getDefiningOp()].second : -1;
    storage.life.last = std::max(defined, lastUse.lookup_or(value, defined));
    places[value] = {&storage};
    owners.insert(value);
  }

  /// How much `result` gains by taking over `storage`; 0 if it must not.
  int benefit(const Storage &storage, Value result, bool savesCopy) const {
    auto returned = resultOf.find(result);
    // A result that took a temporary could not use a donated input later.
    if (!storage.input)
      return returned == resultOf.end() || savesCopy ? 1 : 0;
    if (returned == resultOf.end() || !isDonated(*storage.input) ||
        reserved.contains(*storage.input))
      return 0;
    return Port::result(function, returned->second).getIndex(attr::Like) ==
                   storage.input
               ? 2
               : 1;
  }

  /// The op's overwrites whose operand it uses last, and only once.
  Overwrites findOverwrites(Operation *op) const {
    Values bases = llvm::map_to_vector(op->getOperands(), baseOf);
    if (isa<ScanOp, WhileOp>(op))
      llvm::append_range(bases, llvm::map_range(capturesOf(op), baseOf));
    llvm::SmallDenseMap<Value, int> uses;
    for (Value base : bases)
      ++uses[base];
    Overwrites pairs = possibleOverwrites(op);
    llvm::erase_if(pairs, [&](std::pair<unsigned, unsigned> pair) {
      Value base = bases[pair.first];
      return base.getParentBlock() != op->getBlock() ||
             lastUse.at(base) != spans.at(op).second || uses[base] > 1;
    });
    return pairs;
  }

  void assign(Block &block, size_t depth) {
    for (Operation &op : block.without_terminator()) {
      if (isView(&op) || isa<ConstantOp>(op))
        continue;
      // The schedule may send a value later, so nothing is written over it.
      for (Value sent :
           isa<StageTransferOp>(op) ? op.getOperands() : ValueRange())
        if (auto place = places.find(baseOf(sent)); place != places.end()) {
          place->second.storage->sentAt = spans[&op].first;
          owners.erase(baseOf(sent));
        }
      // For each result, the operand whose memory it has taken.
      DenseMap<unsigned, unsigned> taken;
      auto overwrites = findOverwrites(&op);
      useDestinations(&op, overwrites, taken);
      reuseOperands(&op, overwrites, taken);
      for (Value result : op.getResults())
        if (!places.contains(result))
          create(result, spans[&op].first);
      if (isa<DataFlowOpInterface>(op))
        for (mlir::Region &region : op.getRegions())
          enter(&op, region.front(), taken, depth);
    }
  }

  void useDestinations(Operation *op,
                       ArrayRef<std::pair<unsigned, unsigned>> overwrites,
                       DenseMap<unsigned, unsigned> &taken) {
    for (mlir::OpResult result : op->getResults()) {
      auto destination = destinations.find(result);
      if (destination == destinations.end())
        continue;
      Value occupant = destination->second.occupant;
      bool isFree =
          !occupant || lastUse.lookup_or(occupant, -1) < spans[op].first;
      for (auto [i, r] : overwrites)
        if (r == result.getResultNumber() &&
            baseOf(op->getOperand(i)) == occupant) {
          isFree = true;
          taken[r] = i;
        }
      if (isFree)
        places[result] = destination->second.place;
    }
  }

  void reuseOperands(Operation *op,
                     ArrayRef<std::pair<unsigned, unsigned>> overwrites,
                     DenseMap<unsigned, unsigned> &taken) {
    auto fusion = dyn_cast<FusionOp>(op);
    for (int wanted : {2, 1})
      for (auto [i, r] : overwrites) {
        Value base = baseOf(op->getOperand(i)), result = op->getResult(r);
        bool savesCopy =
            fusion ? !fusion.getOps<ScatterOp>().empty() : r < carriesOf(op);
        if (places.contains(result) || !owners.contains(base) ||
            benefit(*places[base].storage, result, savesCopy) != wanted)
          continue;
        owners.erase(base);
        occupy(*places[base].storage, result);
        taken[r] = i;
      }
  }

  void enter(Operation *op, Block &body,
             const DenseMap<unsigned, unsigned> &taken, size_t depth) {
    size_t carries = carriesOf(op);
    for (auto [r, yield] : llvm::enumerate(yieldsOf(body))) {
      Destination destination{places[op->getResult(r)]};
      if (r < carries) {
        destination.occupant = body.getArgument(r);
      } else if (isa<ScanOp>(op)) {
        destination.place.strides.resize(depth);
        destination.place.strides.push_back(typeOf(yield).bytes());
        if (auto operand = taken.find(r); operand != taken.end())
          destination.occupant = body.getArgument(operand->second);
      }
      if (baseOf(yield).getParentBlock() == &body)
        destinations.try_emplace(baseOf(yield), destination);
    }
    assign(body, depth + !isa<SwitchOp>(op));
  }

  /// Lets outputs take donated inputs that are dead before they are written.
  void reuseDeadInputs() {
    DenseMap<int64_t, SmallVector<Storage *>> spare;
    for (Storage &storage : storages)
      if (storage.input && !storage.output && isDonated(*storage.input))
        spare[storage.life.bytes].push_back(&storage);
    for (bool anyInput : {false, true})
      for (Storage &storage : storages) {
        if (!storage.output || storage.input)
          continue;
        std::optional like =
            Port::result(function, *storage.output).getIndex(attr::Like);
        SmallVector<Storage *> &candidates = spare[storage.life.bytes];
        auto *found = llvm::find_if(candidates, [&](Storage *input) {
          return input->life.last < storage.life.first &&
                 (anyInput || input->input == like);
        });
        if (found != candidates.end()) {
          storage.input = (*found)->input;
          candidates.erase(found);
        }
      }
  }

  /// Only where a result replaces the argument: a batch is donated just by
  /// being a temporary.
  void warnOfUnusedDonations() {
    std::vector<std::string> paths;
    for (Port result : Port::resultsOf(function))
      if (std::optional like = result.getIndex(attr::Like);
          like && isDonated(*like) &&
          Port::argument(function, *like).sharding() != result.sharding())
        paths.push_back("'" + Port::argument(function, *like).name() + "'");
    if (!paths.empty())
      (mlir::emitWarning(function.getLoc(),
                         "cannot reuse the memory of the donated ")
       << listPaths(paths))
              .attachNote()
          << "help: shard each result like the argument that it replaces";
  }

  void record() {
    mlir::Builder builder(function);
    SmallVector<Storage *> temporaries;
    for (Storage &storage : storages)
      if (!storage.input && !storage.output)
        temporaries.push_back(&storage);
    MultiBuffering buffering(function, spans, scheduleTables);
    for (Storage *storage : temporaries)
      storage->slots = buffering.slotsFor(storage->life, storage->sentAt);
    auto lifeOf = [&](Storage *s) {
      return s->slots > 0 ? buffering.ringOf(s->life.bytes, s->slots) : s->life;
    };
    ArenaLayout arena = layOutArena(llvm::map_to_vector(temporaries, lifeOf));
    DenseMap<Storage *, int64_t> offsets;
    for (auto [storage, offset] : llvm::zip(temporaries, arena.offsets))
      offsets[storage] = offset;
    function->setAttr(attr::ArenaBytes, builder.getI64IntegerAttr(arena.bytes));

    llvm::SetVector<Storage *> holders;
    BatchDims batch(function);
    for (const auto &[value, place] : places)
      if (batch.of(value) != 0 && offsets.contains(place.storage)) {
        holders.insert(place.storage);
        value.getDefiningOp()->setAttr(attr::Activation, builder.getUnitAttr());
      }
    function->setAttr(attr::ActivationBytes,
                      builder.getI64IntegerAttr(
                          mostLiveBytes(llvm::map_to_vector(holders, lifeOf))));

    auto bufferOf = [&](Value value) -> Attribute {
      auto [storage, strides] = places[value];
      if (storage->input || storage->output)
        return builder.getAttr<BufferAttr>(
            storage->input ? Space::Input : Space::Output,
            storage->input ? *storage->input : *storage->output, strides, 0);
      if (storage->slots > 0) {
        strides.resize(std::max<size_t>(strides.size(), 1));
        strides[0] = MultiBuffering::strideOf(storage->life.bytes);
      }
      return builder.getAttr<BufferAttr>(Space::Arena, offsets[storage],
                                         strides, storage->slots);
    };
    for (Operation *op : spans.keys())
      if (op->getNumResults() > 0 && places.contains(op->getResult(0)))
        op->setAttr(attr::Buffers, builder.getArrayAttr(llvm::map_to_vector(
                                       op->getResults(), bufferOf)));
    editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
      attributes.erase(attr::Overwrites);
      if (!port.isResult)
        return;
      if (std::optional input = places[baseOf(port.value())].storage->input)
        attributes.set(attr::Overwrites, builder.getI64IntegerAttr(*input));
    });
  }

  FuncOp function;
  bool overlaps;
  ScheduleTables &scheduleTables;
  int clock = 0;
  DenseMap<Operation *, std::pair<int, int>> spans;
  DenseMap<Value, int> lastUse;
  DenseMap<Value, unsigned> resultOf;
  /// The inputs that only their own next values may replace.
  llvm::DenseSet<unsigned> reserved;
  std::deque<Storage> storages;
  DenseMap<Value, Place> places;
  /// The values that may hand their whole storage on.
  llvm::DenseSet<Value> owners;
  DenseMap<Value, Destination> destinations;
};

class AssignBuffers
    : public ProgramPass<impl::AssignBuffersBase<AssignBuffers>> {
  LogicalResult runOn(FuncOp function) override {
    Assignment(function, targetOf(function).isGpu(), scheduleTables).run();
    return success();
  }

  ScheduleTables scheduleTables;
};

} // namespace
} // namespace weft::ir
