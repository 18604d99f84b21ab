#include "weft/Analysis/OpOrder.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

void OpOrder::number(Operation *op) {
  constexpr int64_t Gap = int64_t(1) << 32;
  if (positions.contains(op))
    return;
  while (op->getPrevNode() && !positions.contains(op->getPrevNode()))
    op = op->getPrevNode();
  int64_t last = positions.lookup(op->getPrevNode()), count = 1;
  Operation *end = op;
  for (; end && !positions.contains(end); end = end->getNextNode())
    ++count;
  int64_t step =
      end ? std::max<int64_t>((positions.at(end) - last) / count, 1) : Gap;
  // Without room, the ops that follow are pushed along.
  for (; op && positions.lookup(op) <= last; op = op->getNextNode())
    positions[op] = last += step;
}

bool OpOrder::isBefore(Operation *a, Operation *b) {
  number(a);
  number(b);
  return positions.at(a) < positions.at(b);
}

bool OpOrder::areApart(Operation *a, Operation *b) {
  auto [entry, isNew] = walls.try_emplace(a->getBlock());
  for (Operation &op : *a->getBlock()) {
    if (!isNew)
      break;
    if (talksToStages(&op))
      entry->second.push_back(&op);
  }
  auto *next = llvm::partition_point(
      entry->second, [&](Operation *wall) { return !isBefore(a, wall); });
  return next != entry->second.end() && !isBefore(b, *next);
}

void OpOrder::moveBefore(Operation *op, Operation *point) {
  positions.erase(op);
  op->moveBefore(point);
}

void OpOrder::moveAfter(Operation *op, Operation *point) {
  positions.erase(op);
  op->moveAfter(point);
}

void OpOrder::erase(Operation *op) {
  positions.erase(op);
  op->erase();
}

void OpOrder::sort(llvm::MutableArrayRef<Operation *> ops) {
  llvm::sort(ops, [&](Operation *a, Operation *b) { return isBefore(a, b); });
}

bool OpOrder::hoist(Operation *op, Operation *point) {
  if (areApart(point, op))
    return false;
  llvm::SetVector<Operation *> moved;
  moved.insert(op);
  for (size_t i = 0; i < moved.size(); ++i)
    for (Value input : inputsOf(moved[i])) {
      Operation *source = input.getDefiningOp();
      if (!source || source->getBlock() != op->getBlock() ||
          isBefore(source, point))
        continue;
      if (source == point || isHeavy(source) || isCollective(source))
        return false;
      moved.insert(source);
    }
  auto inOrder = moved.takeVector();
  sort(inOrder);
  for (Operation *next : inOrder)
    moveBefore(next, point);
  return true;
}

bool OpOrder::delayUsers(ArrayRef<Operation *> ops, Operation *point) {
  if (areApart(ops.front(), point))
    return false;
  llvm::SetVector<Operation *> reached(ops.begin(), ops.end());
  for (size_t i = 0; i < reached.size(); ++i)
    for (Operation *inner : reached[i]->getUsers()) {
      Operation *user = point->getBlock()->findAncestorOpInBlock(*inner);
      if (isBefore(point, user))
        continue;
      if (user == point || isHeavy(user))
        return false;
      reached.insert(user);
    }
  auto inOrder = llvm::to_vector(llvm::drop_begin(reached, ops.size()));
  sort(inOrder);
  for (Operation *next : llvm::reverse(inOrder))
    moveAfter(next, point);
  return true;
}

} // namespace weft::ir
