#include "Motion.h"

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

bool isCollective(Operation *op) {
  return isa<AllGatherOp, AllReduceOp, ReduceScatterOp, AllToAllOp, PermuteOp>(
      op);
}

bool isHeavy(Operation *op) {
  return isa<DotOp, AttentionOp, AttentionGradOp, ScanOp, WhileOp, SwitchOp>(
      op);
}

bool hoist(Operation *op, Operation *point) {
  llvm::SetVector<Operation *> moved;
  moved.insert(op);
  for (size_t i = 0; i < moved.size(); ++i)
    for (Value input : inputsOf(moved[i])) {
      Operation *source = input.getDefiningOp();
      if (!source || source->getBlock() != op->getBlock() ||
          source->isBeforeInBlock(point))
        continue;
      if (source == point || isHeavy(source) || isCollective(source))
        return false;
      moved.insert(source);
    }
  auto inOrder = moved.takeVector();
  llvm::sort(inOrder, std::mem_fn(&Operation::isBeforeInBlock));
  for (Operation *next : inOrder)
    next->moveBefore(point);
  return true;
}

bool delayUsers(ArrayRef<Operation *> ops, Operation *point) {
  llvm::SetVector<Operation *> reached(ops.begin(), ops.end());
  for (size_t i = 0; i < reached.size(); ++i)
    for (Operation *inner : reached[i]->getUsers()) {
      Operation *user = point->getBlock()->findAncestorOpInBlock(*inner);
      if (point->isBeforeInBlock(user))
        continue;
      if (user == point || isHeavy(user))
        return false;
      reached.insert(user);
    }
  auto inOrder = llvm::to_vector(llvm::drop_begin(reached, ops.size()));
  llvm::sort(inOrder, std::mem_fn(&Operation::isBeforeInBlock));
  for (Operation *next : llvm::reverse(inOrder))
    next->moveAfter(point);
  return true;
}

} // namespace weft::ir
