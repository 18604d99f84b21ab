#include "LossRegion.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

LossRegion::LossRegion(DotOp product) : logits(product) {
  mlir::Block *block = product->getBlock();
  auto passesOn = [&](Operation *op) {
    return op->getBlock() == block && mayRunByRows(op) && !isa<DotOp>(op);
  };
  llvm::DenseSet<Value> seen;
  auto findSources = [&](Values pending) {
    while (!pending.empty()) {
      Value value = pending.pop_back_val();
      Operation *op = value.getDefiningOp();
      if (!op || !isWide(value) || !seen.insert(value).second)
        continue;
      if (passesOn(op))
        llvm::append_range(pending, op->getOperands());
      else if (isa<DotOp>(op) && op->getBlock() == block && sources.insert(op))
        wide.insert(op);
    }
  };
  findSources({logits});
  for (size_t i = 0; i < wide.size(); ++i) {
    Operation *op = wide[i];
    if (passesOn(op))
      findSources(op->getOperands());
    if ((passesOn(op) || sources.contains(op)) && isWide(op->getResult(0)))
      for (Operation *user : op->getUsers())
        wide.insert(block->findAncestorOpInBlock(*user));
  }
}

bool LossRegion::hasSoftmax() const {
  return llvm::any_of(wide, llvm::IsaPred<ExpOp>) &&
         llvm::any_of(wide, [](Operation *op) {
           auto reduce = dyn_cast<ReduceOp>(op);
           return reduce &&
                  llvm::is_contained(reduce.getDims(),
                                     shapeOf(reduce.getOperand()).rank() - 1);
         });
}

/// Whether it is where a stage starts to read a sum over the microbatches.
static bool readsCarry(Operation *op) {
  auto scan = dyn_cast<ScanOp>(op->getParentOp());
  return scan && isa<BarrierOp>(op) && op->getNumOperands() == 1 &&
         llvm::is_contained(
             op->getBlock()->getArguments().take_front(scan.getInits().size()),
             op->getOperand(0));
}

/// Returns the wide ops and those on the way from one to another.
SmallVector<Operation *> LossRegion::orderOps(OpOrder &opOrder) {
  auto earlier = [&](Operation *a, Operation *b) {
    return opOrder.isBefore(a, b);
  };
  Operation *first = *llvm::min_element(wide, earlier);
  anchor = *llvm::max_element(wide, earlier);
  // The logits move to the segment of their gradient. Other microbatches run in
  // between, so a sum over them must move with all of its terms.
  if (opOrder.areApart(first, anchor))
    while (first->getPrevNode() && !isa<StageTransferOp>(first))
      first = first->getPrevNode();

  llvm::SetVector<Operation *> late;
  for (Operation *op = first; op != anchor->getNextNode();
       op = op->getNextNode())
    if (wide.contains(op) || (readsCarry(op) && opOrder.areApart(op, anchor)) ||
        llvm::any_of(inputsOf(op), [&](Value input) {
          return late.contains(input.getDefiningOp());
        }))
      late.insert(op);

  llvm::DenseSet<Operation *> needed(wide.begin(), wide.end());
  for (Operation *op : llvm::reverse(late))
    if (needed.contains(op))
      for (Value input : inputsOf(op))
        needed.insert(input.getDefiningOp());
  SmallVector<Operation *> ops;
  for (Operation *op : late)
    if (needed.contains(op))
      ops.push_back(op);
    else
      followers.insert(op);
  return ops;
}

std::optional<RowRule> LossRegion::ruleFor(Operation *op) const {
  std::optional<RowRule> rule;
  for (auto [i, operand] : llvm::enumerate(op->getOperands())) {
    const auto *made = members.find(operand.getDefiningOp());
    if (made == members.end())
      continue;
    // A sum over the rows is not known yet, and what passes another matmul is
    // no longer part of the loss.
    RowDims given = made->second.result;
    if (!given || (isa<DotOp>(made->first) && !sources.contains(made->first)))
      return std::nullopt;
    if (!rule)
      rule = followRows(op, operand, given);
    if (!rule || rule->operands[i] != given)
      return std::nullopt;
  }
  if (!sources.contains(op))
    return rule;
  Value product = op->getResult(0);
  std::optional dims = RowDims::leading(shapeOf(product), rows);
  return dims && !rule ? followRows(op, product, *dims) : std::nullopt;
}

/// The rounding and the collective after a gradient's matmul stay with it, so
/// that they can be its epilogue and overlap with the next.
void LossRegion::addTails() {
  for (auto [op, rule] : llvm::to_vector(members))
    for (bool isTail = isa<DotOp>(op) && !sources.contains(op) && rule.result;
         isTail && op->hasOneUse();) {
      Operation *user = *op->user_begin();
      std::optional next = followRows(user, op->getResult(0), rule.result);
      isTail = next && user->getBlock() == op->getBlock() &&
               (isa<ConvertOp>(user) || isCollective(user)) &&
               typeOf(user->getResult(0)).bytes() <=
                   typeOf(op->getResult(0)).bytes();
      if (isTail) {
        followers.remove(user);
        members[user] = *next;
        op = user;
      }
    }
}

Operation *LossRegion::analyze(int64_t count, OpOrder &opOrder) {
  rows = count;
  members.clear();
  followers.clear();
  for (Operation *op : orderOps(opOrder)) {
    std::optional rule = ruleFor(op);
    if (!rule)
      return op;
    members[op] = *std::move(rule);
  }
  if (const auto *wall = llvm::find_if(followers, talksToStages);
      wall != followers.end())
    return *wall;
  addTails();
  return nullptr;
}

} // namespace weft::ir
