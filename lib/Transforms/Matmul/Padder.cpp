#include "Padder.h"

namespace weft::ir {

/// A builder for something made from `value` that later users can share.
static Builder builderBeside(Value value, Operation *user) {
  Builder b(value.getParentBlock()->findAncestorOpInBlock(*user));
  b.setLoc(user->getLoc());
  if (Operation *op = value.getDefiningOp()) {
    b.setInsertionPointAfter(op);
    b.setLoc(op->getLoc());
  }
  return b;
}

static Expr padWithZeros(Expr value, const Shape &shape) {
  for (int d = 0; d < shape.rank(); ++d)
    value = value.padTo(d, shape[d]);
  return value;
}

/// Puts the combiner's identity in the padding along `dims`.
static Expr mask(Builder &b, Expr padded, const Shape &real,
                 ArrayRef<int64_t> dims, Combiner combiner) {
  Shape shape = padded.shape();
  for (int64_t d : dims)
    if (real[d] != shape[d]) {
      Expr index =
          b.iota(shape[d] > INT32_MAX ? DType::I64 : DType::I32, shape, d);
      Expr inside = index.compare(Predicate::LT, index.filled(double(real[d])));
      padded = inside.select(padded, b.identity(typeOf(padded), combiner));
    }
  return padded;
}

Padder::Key Padder::keyFor(Value value, const Shape &shape) {
  return {value, toMLIR(value.getContext(), {dtypeOf(value), shape})};
}

Value Padder::paddedAs(Value value, const Shape &shape) const {
  Value whole = wholeOf.lookup(value);
  return whole && shapeOf(whole) == shape ? whole : Value();
}

Value Padder::withZeros(Value value, const Shape &shape, Operation *user) {
  if (shapeOf(value) == shape)
    return value;
  Value &made = zeroed[keyFor(value, shape)];
  // A block's argument is padded before its first user so far, and a broadcast
  // that grows later may lie before that.
  if (made && (value.getDefiningOp() ||
               made.getDefiningOp()->isBeforeInBlock(
                   value.getParentBlock()->findAncestorOpInBlock(*user))))
    return made;
  Value whole = paddedAs(value, shape);
  if (!whole) {
    Builder b = builderBeside(value, user);
    return made = padWithZeros(b(value), shape);
  }
  // Other users take the zeros too, so that only one tensor is stored.
  auto uses = llvm::to_vector(llvm::make_pointer_range(whole.getUses()));
  Builder b(value.getDefiningOp());
  made = mask(b, b(whole), shapeOf(value), otherDims(shape.rank(), {}),
              Combiner::Sum);
  for (mlir::OpOperand *use : uses)
    use->set(made);
  return wholeOf[value] = made;
}

void Padder::replace(Builder &b, Operation *op, Value padded) {
  Shape shape = shapeOf(op->getResult(0));
  Value part =
      b(padded).slice(shape, Dims(shape.rank(), 0), Dims(shape.rank(), 1));
  if (part != padded)
    wholeOf[part] = padded;
  op->getResult(0).replaceAllUsesWith(part);
}

/// `known`, the result or an operand, grows to `shape`.
std::optional<Padder::Growth> Padder::growthOf(Operation *op, Value known,
                                               const Shape &shape) {
  if (isa<Pointwise, IotaOp, ConstantOp, AllReduceOp>(op))
    return Growth{SmallVector<Shape, 3>(op->getNumOperands(), shape), shape};
  if (!isa<BroadcastOp, ReshapeOp, TransposeOp, ReduceOp, ScatterOp>(op))
    return std::nullopt;

  FactorRule rule = cast<Shardable>(op).factorRule();
  bool isResult = known == op->getResult(0), fits = true;
  std::map<int, int64_t> sizes;
  for (auto [dim, from, to] :
       llvm::zip(isResult ? rule.results[0] : rule.operands[0], shapeOf(known),
                 shape))
    if (from != to) {
      if (dim.size() != 1 ||
          rule.factors[dim[0]].kind == FactorRule::Kind::Whole)
        return std::nullopt;
      sizes[dim[0]] = to;
    }
  auto resize = [&](Value value, const FactorRule::Dims &dims) {
    Shape own = shapeOf(value);
    for (auto [d, dim] : llvm::enumerate(dims))
      for (int factor : dim)
        if (sizes.contains(factor)) {
          fits &= dim.size() == 1;
          own = own.with(int64_t(d), sizes[factor]);
        }
    return own;
  };
  Growth growth{{}, resize(op->getResult(0), rule.results[0])};
  for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands))
    growth.operands.push_back(resize(operand, dims));
  return fits ? std::optional(growth) : std::nullopt;
}

bool Padder::hasFreeOperands(Operation *op, const Growth &growth) {
  return llvm::all_of(
      llvm::zip(op->getOperands(), growth.operands), [&](auto operand) {
        return isFree(std::get<0>(operand), std::get<1>(operand));
      });
}

/// Whether a kernel can make the value in `shape` without reading a tensor of
/// its size that lacks the padding.
bool Padder::isFree(Value value, const Shape &shape) {
  if (shapeOf(value) == shape || paddedAs(value, shape))
    return true;
  Operation *op = value.getDefiningOp();
  if (auto constant = value.getDefiningOp<ConstantOp>())
    return constant.isSplat();
  if (!op || !isa<Pointwise, IotaOp, BroadcastOp, ReshapeOp>(op))
    return false;
  Key key = keyFor(value, shape);
  if (!free.contains(key)) {
    std::optional growth = growthOf(op, value, shape);
    bool repeats =
        isa<BroadcastOp>(op) &&
        shapeOf(op->getOperand(0)).elements() < shapeOf(value).elements();
    bool verdict = growth && (repeats || hasFreeOperands(op, *growth));
    free[key] = verdict;
  }
  return free[key];
}

Value Padder::grow(Value value, const Shape &shape, Operation *user) {
  if (Value whole = paddedAs(value, shape))
    return whole;
  if (shapeOf(value) == shape || !isFree(value, shape))
    return withZeros(value, shape, user);
  Key key = keyFor(value, shape);
  if (!grown.contains(key)) {
    Operation *op = value.getDefiningOp();
    Builder b(op);
    Value made = rebuild(b, op, *growthOf(op, value, shape));
    grown[key] = made;
  }
  return grown[key];
}

Value Padder::rebuild(Builder &b, Operation *op, const Growth &growth) {
  auto type = b.typeFor(dtypeOf(op->getResult(0)), growth.result);
  if (auto constant = dyn_cast<ConstantOp>(op))
    return b.make<ConstantOp>(
        cast<mlir::DenseElementsAttr>(constant.getValue()).resizeSplat(type));
  Values operands;
  for (auto [operand, shape] : llvm::zip(op->getOperands(), growth.operands))
    operands.push_back(grow(operand, shape, op));
  if (auto reduce = dyn_cast<ReduceOp>(op))
    operands[0] = mask(b, b(operands[0]), shapeOf(reduce.getOperand()),
                       reduce.getDims(), reduce.getCombiner());
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

/// Turns (x + slice(p)) + slice(q) into x + slice(p + q), which matmuls can add
/// up in place.
void Padder::addPaddedTermsFirst(AddOp op) {
  auto inner = op.getLhs().getDefiningOp<AddOp>();
  Value q = wholeOf.lookup(op.getRhs());
  if (!inner || !inner->hasOneUse() || !q || !q.getDefiningOp<DotOp>())
    return;
  Value p = paddedAs(inner.getRhs(), shapeOf(q));
  if (!p || !p.getDefiningOp() || !isa<DotOp, AddOp>(p.getDefiningOp()))
    return;
  Builder b(op);
  replace(b, inner, b(p) + b(q));
  op->setOperands({inner.getLhs(), op.getLhs()});
}

void Padder::sink(Operation *op) {
  // A broadcast is padded only if its user is, and a scatter's updates never.
  if (isa<BroadcastOp>(op) || op->use_empty())
    return;
  for (Value operand : op->getOperands().take_front(isa<Pointwise>(op) ? 3 : 1))
    if (Value whole = wholeOf.lookup(operand))
      if (std::optional growth = growthOf(op, operand, shapeOf(whole));
          growth && hasFreeOperands(op, *growth)) {
        Builder b(op);
        return replace(b, op, rebuild(b, op, *growth));
      }
  if (auto add = dyn_cast<AddOp>(op))
    addPaddedTermsFirst(add);
}

} // namespace weft::ir
