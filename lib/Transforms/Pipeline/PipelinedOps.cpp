#include "PipelinedOps.h"

#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

bool isEverywhere(Port argument) {
  constexpr int64_t KeyElements = 4;
  auto [dtype, shape] = argument.globalType();
  return argument.get(attr::Batch) ||
         (!argument.get(attr::Parameter) && !stagesOf(argument) &&
          (shape.rank() == 0 ||
           (!isFloat(dtype) && shape.elements() <= KeyElements)));
}

bool stacksRows(Operation *op) {
  auto concatenate = llvm::dyn_cast_if_present<ConcatenateOp>(op);
  return concatenate && concatenate.getDim() == 0;
}

/// Such a function has no order of layers. It is best done where the data is.
static bool onlyVisitsWeights(FuncOp function) {
  return llvm::any_of(Port::argumentsOf(function),
                      [](Port port) { return stagesOf(port).has_value(); }) &&
         !function->hasAttr(attr::Marks) &&
         !function.walk([](DotOp) { return mlir::WalkResult::interrupt(); })
              .wasInterrupted();
}

PipelinedOps::PipelinedOps(FuncOp function)
    : loop(microbatchLoopOf(function)),
      body(loop ? *loop.getBody() : function.front()), batch(function) {
  for (Port port : Port::argumentsOf(function))
    sources[port.value()] = {isEverywhere(port) ? Value() : port.value(),
                             bool(port.get(attr::Batch))};
  int64_t lastOrdinal = INT64_MAX;
  if (loop) {
    for (Operation *op = &function.front().front(); op != loop;
         op = op->getNextNode())
      for (Source source = sourceOf(op); Value result : op->getResults())
        sources[result] = source;
    for (mlir::BlockArgument argument : body.getArguments())
      sources[argument] = {
          {}, true, argument.getArgNumber() < loop.getInits().size()};
  } else if (onlyVisitsWeights(function)) {
    return;
  } else {
    std::optional<int64_t> last;
    for (Operation &op : body)
      if (std::optional ordinal = ordinalOf(&op);
          ordinal && ir::isBackward(&op))
        last = std::max(last.value_or(0), ordinal->number);
    lastOrdinal = last.value_or(INT64_MAX);
  }

  for (Operation &op : body.without_terminator()) {
    Source source = sourceOf(&op);
    std::optional<Ordinal> ordinal = ordinalOf(&op);
    // What the loop yields must be on one stage.
    source.isMixed |= loop && llvm::is_contained(op.getUsers(), &body.back());
    for (Value result : op.getResults())
      sources[result] = source;
    if (ir::isBackward(&op) || llvm::any_of(inputsOf(&op), [&](Value input) {
          return backward.contains(input.getDefiningOp());
        }))
      backward.insert(&op);
    if (!source.isMixed ||
        (!loop && (!ordinal || ordinal->number > lastOrdinal)))
      continue;
    // What a scan's gradient or sharding adds around it goes with its parts.
    kinds[&op] = ordinal && (!ordinal->hasIterations || isa<ScanOp>(op))
                     ? Anchored
                     : Follower;
  }
  findFollowers();
}

PipelinedOps::Source PipelinedOps::sourceOf(Value value) const {
  Source source = sources.lookup(value);
  if (value.getParentBlock() == &body)
    return source;
  // To the loop, whatever was made of weights beforehand is one weight.
  return {source.weight || source.isMixed ? value : Value()};
}

PipelinedOps::Source PipelinedOps::sourceOf(Operation *op) const {
  Source all{.isMixed = isHeavy(op)};
  for (Value input : inputsOf(op)) {
    Source own =
        op->getBlock() == &body ? sourceOf(input) : sources.lookup(input);
    bool isAnother = all.weight && own.weight && all.weight != own.weight;
    all.isMixed |= own.isMixed || (isAnother && !stacksRows(op));
    // Weights that are stacked for a scan are one weight.
    all.weight = isAnother    ? op->getResult(0)
                 : all.weight ? all.weight
                              : own.weight;
    all.hasExamples |= own.hasExamples;
    all.depth = std::max(all.depth, own.depth + 1);
  }
  if (all.isMixed || (all.weight && all.hasExamples) ||
      all.depth > MaxFreeDepth)
    return {.isMixed = true};
  return all;
}

/// Weights are often cast or rearranged long before they are used. The gradient
/// of that belongs with the use.
void PipelinedOps::findFollowers() {
  llvm::DenseSet<int64_t> forward;
  for (Operation &op : body) {
    std::optional<Ordinal> ordinal = ordinalOf(&op);
    if (!ordinal || kindOf(&op) != Anchored)
      continue;
    if (!isBackward(&op))
      forward.insert(ordinal->number);
    else if (!isHeavy(&op) && !forward.contains(ordinal->number) &&
             !isa<BarrierOp>(op) && batch.of(op.getResult(0)) == 0 &&
             llvm::any_of(op.getOperands(), [&](Value operand) {
               Operation *source = operand.getDefiningOp();
               return isBackward(source) && kindOf(source) != Free;
             }))
      kinds[&op] = Follower;
  }
}

} // namespace weft::ir
