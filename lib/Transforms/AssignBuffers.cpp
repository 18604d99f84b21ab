// Gives every value its memory. Values that follow one another in the same
// memory share a Storage, which ends up as an input, an output, or a piece of
// the arena.

#include "ProgramPass.h"
#include "weft/Dialect/FusionPlan.h"
#include "weft/Transforms/ArenaLayout.h"

#include <deque>

namespace weft::ir {

#define GEN_PASS_DEF_ASSIGNBUFFERS
#include "weft/Transforms/Passes.h.inc"

/// The value whose memory `value` is a view of.
static Value baseOf(Value value) {
  while (auto view = value.getDefiningOp<ReshapeOp>())
    value = view.getOperand();
  return value;
}

namespace {

struct Storage {
  Lifetime life;
  std::optional<unsigned> input, output;
};

class Assignment {
public:
  explicit Assignment(FuncOp function) : function(function) {}

  void run() {
    copySharedResults();
    for (auto [step, op] : llvm::enumerate(function.front()))
      for (Value operand : op.getOperands())
        lastUse[baseOf(operand)] = int(step);

    for (mlir::BlockArgument argument : function.getArguments())
      create(argument, -1).input = argument.getArgNumber();
    for (auto [step, op] : llvm::enumerate(function.front())) {
      if (auto fusion = dyn_cast<FusionOp>(op))
        overwriteOperands(fusion, int(step));
      for (Value result : op.getResults())
        if (!isa<ReshapeOp, ConstantOp>(op) && !storageOf.contains(result))
          create(result, int(step));
    }
    for (auto [value, index] : resultOf)
      storageOf[value]->output = index;
    reuseDeadInputs();
    record();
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

  Storage &create(Value value, int step) {
    Storage &storage =
        storages.emplace_back(Storage{{typeOf(value).bytes(), step, step}});
    occupy(storage, value, step);
    return storage;
  }

  void occupy(Storage &storage, Value value, int step) {
    storage.life.last = std::max(step, lastUse.lookup_or(value, step));
    storageOf[value] = &storage;
  }

  /// How much `result` gains by taking over `storage`; 0 if it must not.
  int benefit(const Storage &storage, Value result, bool isScatter) const {
    auto returned = resultOf.find(result);
    // A result that took a temporary could not use a donated input later.
    if (!storage.input)
      return returned == resultOf.end() || isScatter ? 1 : 0;
    if (returned == resultOf.end() || !isDonated(*storage.input))
      return 0;
    return Port::result(function, returned->second).getIndex(attr::Like) ==
                   storage.input
               ? 2
               : 1;
  }

  void overwriteOperands(FusionOp fusion, int step) {
    FusionPlan plan(fusion);
    bool isScatter = plan.roots()[0].getDefiningOp<ScatterOp>();
    SmallVector<Value> bases = llvm::map_to_vector(fusion.getInputs(), baseOf);
    for (int wanted : {2, 1})
      for (auto [i, base] : llvm::enumerate(bases)) {
        Storage *storage = storageOf.lookup(base);
        if (!storage || lastUse[base] != step || llvm::count(bases, base) > 1)
          continue;
        for (mlir::OpResult result : fusion.getResults())
          if (!storageOf.contains(result) &&
              benefit(*storage, result, isScatter) == wanted &&
              plan.canOverwrite(i, result.getResultNumber())) {
            occupy(*storage, result, step);
            bases[i] = Value();
            break;
          }
      }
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

  void record() {
    mlir::Builder builder(function);
    MLIRContext *context = builder.getContext();
    DenseMap<Storage *, Attribute> buffers;
    SmallVector<Storage *> temporaries;
    for (Storage &storage : storages) {
      if (storage.input)
        buffers[&storage] =
            BufferAttr::get(context, Space::Input, *storage.input);
      else if (storage.output)
        buffers[&storage] =
            BufferAttr::get(context, Space::Output, *storage.output);
      else
        temporaries.push_back(&storage);
    }
    ArenaLayout arena = layOutArena(
        llvm::map_to_vector(temporaries, [](Storage *s) { return s->life; }));
    for (auto [storage, offset] : llvm::zip(temporaries, arena.offsets))
      buffers[storage] = BufferAttr::get(context, Space::Arena, offset);

    function->setAttr(attr::ArenaBytes, builder.getI64IntegerAttr(arena.bytes));
    for (Operation &op : function.front().without_terminator())
      if (!isa<ReshapeOp, ConstantOp>(op))
        op.setAttr(attr::Buffers, builder.getArrayAttr(llvm::map_to_vector(
                                      op.getResults(), [&](Value result) {
                                        return buffers[storageOf[result]];
                                      })));
    editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
      attributes.erase(attr::Overwrites);
      if (!port.isResult)
        return;
      if (std::optional input = storageOf[baseOf(port.value())]->input)
        attributes.set(attr::Overwrites, builder.getI64IntegerAttr(*input));
    });
  }

  FuncOp function;
  std::deque<Storage> storages;
  DenseMap<Value, Storage *> storageOf;
  DenseMap<Value, int> lastUse;
  DenseMap<Value, unsigned> resultOf;
};

class AssignBuffers
    : public ProgramPass<impl::AssignBuffersBase<AssignBuffers>> {
  LogicalResult runOn(FuncOp function) override {
    Assignment(function).run();
    return success();
  }
};

} // namespace
} // namespace weft::ir
