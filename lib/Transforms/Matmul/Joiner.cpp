#include "Joiner.h"

#include "weft/Analysis/Materialization.h"
#include "llvm/ADT/SetVector.h"

namespace weft::ir {

static Shape keptShape(const Parts &parts, Value part) {
  Shape shape = shapeOf(part);
  return parts.joinsFirst ? Shape(shape.end() - parts.kept, shape.end())
                          : Shape(shape.begin(), shape.begin() + parts.kept);
}

int64_t Parts::lengthOf(Value part) const {
  return shapeOf(part).elements() / keptShape(*this, part).elements();
}

static bool isExactCast(Operation *op) {
  return isa<ConvertOp>(op) && dtypeOf(op->getResult(0)) == DType::F32 &&
         accumulatorOf(dtypeOf(op->getOperand(0))) == DType::F32;
}

/// Whether originOf looks through `op`.
static bool isTransparent(Operation *op) {
  return op && (isa<AllGatherOp>(op) || isExactCast(op));
}

Value originOf(Value part) {
  while (isTransparent(part.getDefiningOp()))
    part = part.getDefiningOp()->getOperand(0);
  return part;
}

/// The dimension of the whole along which a part is gathered, if it is kept.
static std::optional<int64_t> gatheredDim(const Parts &parts, AllGatherOp op) {
  int64_t first = parts.joinsFirst ? shapeOf(op).rank() - parts.kept : 0;
  if (op.getJoin() < first || op.getJoin() >= first + parts.kept)
    return std::nullopt;
  return op.getJoin() - first + parts.joinsFirst;
}

/// The operands of the parts' ops, if those are all alike and can run on the
/// whole instead.
static std::optional<Parts> peel(const Parts &parts) {
  Operation *model = parts.values[0].getDefiningOp();
  if (!isTransparent(model))
    return std::nullopt;
  Parts inner{{}, parts.kept, parts.joinsFirst};
  auto gather = dyn_cast<AllGatherOp>(model);
  for (Value part : parts.values) {
    Operation *op = part.getDefiningOp();
    if (!op || op->getName() != model->getName() ||
        op->getBlock() != model->getBlock() ||
        dtypeOf(op->getOperand(0)) != dtypeOf(model->getOperand(0)))
      return std::nullopt;
    if (auto own = dyn_cast<AllGatherOp>(op);
        own && (!gatheredDim(parts, own) ||
                own.getAxesAttr() != gather.getAxesAttr() ||
                gatheredDim(parts, own) != gatheredDim(parts, gather)))
      return std::nullopt;
    inner.values.push_back(op->getOperand(0));
  }
  return inner;
}

std::optional<SmallVector<Operation *>>
Joiner::findLate(Value part, Operation *point) const {
  constexpr size_t MaxLate = 256;
  llvm::SetVector<Operation *> late;
  auto add = [&](Value value) {
    if (Operation *op = value.getDefiningOp();
        op && op->getBlock() == point->getBlock() &&
        !opOrder.isBefore(op, point))
      late.insert(op);
  };
  add(part);
  for (size_t i = 0; i < late.size(); ++i) {
    // A weight is gathered just before its use, and that use is moving.
    if (i == MaxLate || opOrder.areApart(point, late[i]) ||
        !(isFusible(late[i]) ||
          isa<ConstantOp, AxisIndexOp, AllGatherOp>(late[i])))
      return std::nullopt;
    llvm::for_each(late[i]->getOperands(), add);
  }
  SmallVector<Operation *> ops(late.begin(), late.end());
  llvm::sort(
      ops, [&](Operation *a, Operation *b) { return opOrder.isBefore(a, b); });
  return ops;
}

bool Joiner::canHoist(Value part, Operation *point) const {
  return findLate(part, point).has_value();
}

std::optional<int> Joiner::rankOf(Value part) const {
  auto rank = ranks.find(originOf(part));
  return rank == ranks.end() ? std::nullopt : std::optional(rank->second);
}

static auto keyOf(const Parts &parts) {
  std::vector<void *> values;
  for (Value part : parts.values)
    values.push_back(part.getAsOpaquePointer());
  return std::tuple(values, parts.kept, parts.joinsFirst);
}

Value Joiner::lookUp(const Parts &parts, Operation *user) const {
  auto known = joined.find(keyOf(parts));
  if (known == joined.end())
    return {};
  Operation *op = known->second.getDefiningOp();
  user = op->getBlock()->findAncestorOpInBlock(*user);
  return user && canHoist(known->second, user) ? known->second : Value();
}

bool Joiner::has(const Parts &parts, Operation *user) const {
  std::optional inner = peel(parts);
  return inner ? has(*inner, user) : bool(lookUp(parts, user));
}

void Joiner::hoist(Value part, Operation *user) {
  user = part.getParentBlock()->findAncestorOpInBlock(*user);
  if (std::optional late = findLate(part, user))
    for (Operation *op : *late)
      opOrder.moveBefore(op, user);
}

Value Joiner::join(const Parts &parts, Operation *user) {
  for (Value part : parts.values)
    hoist(part, user);
  std::optional inner = peel(parts);
  if (!inner) {
    Value known = lookUp(parts, user);
    if (!known)
      return concatenate(parts, user);
    hoist(known, user);
    return known;
  }
  // The op stays in its own block, which may be outside the user's loop.
  Operation *model = parts.values[0].getDefiningOp();
  user = model->getBlock()->findAncestorOpInBlock(*user);
  Builder b(user);
  b.setLoc(model->getLoc());
  Expr whole = b(join(*inner, user));
  auto gather = dyn_cast<AllGatherOp>(model);
  if (!gather)
    return whole.wide();
  int64_t dim = gatheredDim(parts, gather).value_or(0);
  Shape shape = whole.shape().with(dim, shapeOf(gather)[gather.getJoin()]);
  return b.make<AllGatherOp>(b.typeFor(whole.dtype(), shape), whole,
                             gather.getAxesAttr(), b.getI64IntegerAttr(dim));
}

Value Joiner::concatenate(const Parts &parts, Operation *user) {
  // Weights that are cast ahead of a loop are joined there too.
  Operation *point = user;
  auto isMadeBeside = [&](Value part) {
    return part.getParentBlock() == point->getBlock();
  };
  while (llvm::none_of(parts.values, isMadeBeside))
    point = point->getParentOp();

  Builder b(point);
  b.setLoc(user->getLoc());
  Values flat;
  for (auto [rank, part] : llvm::enumerate(parts.values)) {
    flat.push_back(b(part).reshape(
        splice(keptShape(parts, part), parts.dim(), 0, parts.lengthOf(part))));
    ranks.try_emplace(originOf(part), rank);
  }
  Value whole = b.make<ConcatenateOp>(
      b.typeFor(dtypeOf(flat[0]), *inferConcatenate(flat, parts.dim())), flat,
      parts.dim());
  if (!parts.joinsFirst)
    shareColumnSums(parts, whole);
  return joined[keyOf(parts)] = whole;
}

/// The sums of `part` over its kept dimensions, in f32.
static SmallVector<ReduceOp> columnSumsOf(Value part, int kept) {
  SmallVector<ReduceOp> sums;
  for (Operation *user : part.getUsers())
    if (isExactCast(user))
      sums.append(columnSumsOf(user->getResult(0), kept));
    else if (auto sum = dyn_cast<ReduceOp>(user);
             sum && sum.isSum() && dtypeOf(sum) == DType::F32 &&
             llvm::equal(sum.getDims(), llvm::seq<int64_t>(kept)))
      sums.push_back(sum);
  return sums;
}

/// The gradients of the biases then read the whole too, so that the parts need
/// no memory of their own.
void Joiner::shareColumnSums(const Parts &parts, Value whole) {
  Operation *last = whole.getDefiningOp();
  Builder b(last->getNextNode());
  Value all;
  int64_t start = 0;
  for (Value part : parts.values) {
    for (ReduceOp sum : columnSumsOf(part, parts.kept)) {
      if (sum->getBlock() != last->getBlock())
        continue;
      b.setLoc(sum.getLoc());
      b.setInsertionPointAfter(last);
      if (!all)
        all = b(whole).wide().reduce(Combiner::Sum, sum.getDims());
      Value own =
          b(all).slice(0, start, parts.lengthOf(part)).reshape(shapeOf(sum));
      last = own.getDefiningOp();
      if (opOrder.isBefore(last, sum) ||
          opOrder.delayUsers(sum.getOperation(), last))
        sum.replaceAllUsesWith(own);
    }
    start += parts.lengthOf(part);
  }
}

} // namespace weft::ir
