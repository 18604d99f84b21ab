#include "weft/Dialect/FusionPlan.h"

#include "weft/Dialect/Program.h"
#include "weft/Dialect/RowPlan.h"

#include <queue>

namespace weft::ir {

int sharedRank(const Shape &a, const Shape &b) {
  return int(std::ranges::mismatch(a, b).in1 - a.begin());
}

/// How an op reads one of its operands.
static Access accessOf(mlir::OpOperand &operand) {
  Operation *op = operand.getOwner();
  int shared = sharedRank(shapeOf(operand.get()), shapeOf(op->getResult(0)));
  if (isa<Pointwise, ReshapeOp>(op))
    return {shared, true};
  FactorRule rule = cast<Shardable>(op).factorRule();
  const FactorRule::Dims &from = rule.operands[operand.getOperandNumber()];
  int rows = 0;
  while (rows < shared && from[rows] == rule.results[0][rows] &&
         rule.factors[from[rows][0]].kind == FactorRule::Kind::Parallel)
    ++rows;
  return {rows, false};
}

Reads readsOf(Value root, llvm::function_ref<bool(Value)> isStored) {
  // Visiting later ops first settles each access before it is passed on.
  auto earlier = [](Operation *a, Operation *b) {
    return a->isBeforeInBlock(b);
  };
  std::priority_queue<Operation *, SmallVector<Operation *>, decltype(earlier)>
      pending(earlier);
  Shape shape = shapeOf(root);
  Reads inlined, stored;
  inlined[root] = {shape.rank(), true};
  pending.push(root.getDefiningOp());
  while (!pending.empty()) {
    Operation *op = pending.top();
    pending.pop();
    Access outer = inlined[op->getResult(0)];
    for (mlir::OpOperand &operand : op->getOpOperands()) {
      Value source = operand.get();
      Access step = accessOf(operand);
      Access path{std::min(outer.rows, step.rows),
                  outer.pointwise && step.pointwise};
      if (path.pointwise)
        path.rows = sharedRank(shape, shapeOf(source));
      bool stops = isStored(source);
      auto [entry, isNew] = (stops ? stored : inlined).insert({source, path});
      entry->second = {std::min(entry->second.rows, path.rows),
                       entry->second.pointwise && path.pointwise};
      if (isNew && !stops)
        pending.push(source.getDefiningOp());
    }
  }
  return stored;
}

static bool hasOwnLoop(Value root) {
  return isa<ReduceOp, ScatterOp>(root.getDefiningOp());
}

FusionPlan::FusionPlan(FusionOp fusion)
    : body(fusion.getBody()), yielded(body->getTerminator()->getOperands()) {
  for (Value root : yielded) {
    Reads sources = readsOf(root, [&](Value value) {
      return isa<mlir::BlockArgument>(value) || stageOf.contains(value);
    });
    bool joins = !stageList.empty() && !hasOwnLoop(root) &&
                 !hasOwnLoop(stageList.back()[0]) &&
                 shapeOf(root) == shapeOf(stageList.back()[0]);
    rows = std::min(rows, sharedRank(shapeOf(root), shapeOf(yielded[0])));
    for (auto [source, access] : sources) {
      if (!stageOf.contains(source))
        continue;
      rows = std::min(rows, access.rows);
      joins &= access.pointwise || stageOf[source] + 1 < stageList.size();
    }
    (joins ? stageList.back() : stageList.emplace_back()).push_back(root);
    stageOf[root] = stageList.size() - 1;
    reads[root] = std::move(sources);
  }
}

bool FusionPlan::isFlat() const {
  if (stageList.size() != 1 || hasOwnLoop(yielded[0]))
    return false;
  return llvm::all_of(body->without_terminator(), [](Operation &op) {
    return isa<Pointwise, ReshapeOp, ConstantOp>(op) ||
           (isa<BroadcastOp>(op) && shapeOf(op.getOperand(0)).elements() == 1);
  });
}

bool FusionPlan::canOverwrite(unsigned operand, unsigned result) const {
  Value input = body->getArgument(operand), output = yielded[result];
  if (auto scatter = output.getDefiningOp<ScatterOp>())
    return scatter.getOperand() == input && input.hasOneUse();
  if (hasOwnLoop(output) || typeOf(input).bytes() != typeOf(output).bytes() ||
      shapeOf(input).elements() != shapeOf(output).elements())
    return false;
  size_t writer = stageOf.at(output);
  return llvm::all_of(yielded, [&](Value root) {
    const auto *read = reads.at(root).find(input);
    if (read == reads.at(root).end())
      return true;
    size_t reader = stageOf.at(root);
    return reader == writer ? read->second.pointwise
                            : reader < writer && read->second.rows >= rows;
  });
}

bool canJoinGroup(FusionOp fusion) {
  return fusion.getOps<ScatterOp>().empty() &&
         llvm::any_of(fusion.getResults(), [](Value result) {
           return shapeOf(result).elements() > 0;
         });
}

Overwrites overwritesOf(FusionOp fusion) {
  FusionPlan stages(fusion);
  std::optional rows =
      targetOf(fusion).isGpu() ? RowPlan::of(fusion) : std::nullopt;
  Overwrites pairs;
  for (auto [i, input] : llvm::enumerate(fusion.getBody()->getArguments()))
    for (auto [r, root] : llvm::enumerate(stages.roots()))
      if (rows ? rows->canOverwrite(input, root) : stages.canOverwrite(i, r))
        pairs.emplace_back(i, r);
  return pairs;
}

Overwrites overwritesOf(FusionGroupOp group) {
  Overwrites pairs;
  unsigned firstResult = 0;
  for (FusionOp member : group.getOps<FusionOp>()) {
    for (auto [i, r] : overwritesOf(member))
      if (auto input = cast<mlir::BlockArgument>(member.getOperand(i));
          input.hasOneUse())
        pairs.emplace_back(input.getArgNumber(), firstResult + r);
    firstResult += member.getNumResults();
  }
  return pairs;
}

} // namespace weft::ir
