// The reverse-mode derivative of each op. `d` is the result's cotangent.

#include "weft/Dialect/Backward.h"

#include <numbers>

namespace weft::ir {

/// For y = f(x), `rule(d, x, y)` is the cotangent of x.
static void unary(Backward &b, Operation *op, Expr (*rule)(Expr, Expr, Expr)) {
  Value x = op->getOperand(0), y = op->getResult(0);
  b.add(x, [&] { return rule(b.cotangent(y), b(x), b(y)); });
}

#define WEFT_UNARY_DERIVATIVE(Op, formula)                                     \
  void Op::backward(Backward &b) {                                             \
    unary(b, *this, [](Expr d, Expr x, Expr y) { return formula; });           \
  }

WEFT_UNARY_DERIVATIVE(AbsOp, (d * x.apply<SignOp>()))
WEFT_UNARY_DERIVATIVE(CosOp, (-d * x.apply<SinOp>()))
WEFT_UNARY_DERIVATIVE(ErfOp, (d * (2 * std::numbers::inv_sqrtpi) *
                              (-(x * x)).apply<ExpOp>()))
WEFT_UNARY_DERIVATIVE(ExpOp, (d * y))
WEFT_UNARY_DERIVATIVE(Expm1Op, (d * (y + 1)))
WEFT_UNARY_DERIVATIVE(LogOp, (d / x))
WEFT_UNARY_DERIVATIVE(Log1pOp, (d / (x + 1)))
WEFT_UNARY_DERIVATIVE(LogisticOp, (d * (y * (1 - y))))
WEFT_UNARY_DERIVATIVE(RsqrtOp, (d * (-0.5 * (y / x))))
WEFT_UNARY_DERIVATIVE(SinOp, (d * x.apply<CosOp>()))
WEFT_UNARY_DERIVATIVE(SqrtOp, (d * (0.5 / y)))
WEFT_UNARY_DERIVATIVE(TanhOp, (d * (1 - y * y)))

// These are flat wherever they are continuous.
void CeilOp::backward(Backward &) {}
void FloorOp::backward(Backward &) {}
void RoundOp::backward(Backward &) {}
void SignOp::backward(Backward &) {}

void NegOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return -b.incoming(*this); });
}

void AddOp::backward(Backward &b) {
  for (Value operand : getOperands())
    b.add(operand, [&] { return b.incoming(*this); });
}

void SubOp::backward(Backward &b) {
  b.add(getLhs(), [&] { return b.incoming(*this); });
  b.add(getRhs(), [&] { return -b.incoming(*this); });
}

void MulOp::backward(Backward &b) {
  Expr d = b.cotangent(*this);
  b.add(getLhs(), [&] { return d * b(getRhs()); });
  b.add(getRhs(), [&] { return d * b(getLhs()); });
}

void DivOp::backward(Backward &b) {
  Expr scaled = b.cotangent(*this) / b(getRhs());
  b.add(getLhs(), [&] { return scaled; });
  b.add(getRhs(), [&] { return -(scaled * b(*this)); });
}

void RemOp::backward(Backward &b) {
  b.add(getLhs(), [&] { return b.incoming(*this); });
  b.add(getRhs(), [&] {
    Expr quotient = ((b(*this) - b(getLhs())) / b(getRhs())).apply<RoundOp>();
    return b.cotangent(*this) * quotient;
  });
}

void PowOp::backward(Backward &b) {
  Expr d = b.cotangent(*this), x = b(getLhs()), n = b(getRhs());
  Expr zero = x.filled(0), one = x.filled(1);
  // The selects keep 0 * inf out of the slopes at zero.
  b.add(x, [&] {
    return d * n * x.apply<PowOp>(n.equals(zero).select(one, n - 1));
  });
  b.add(n, [&] {
    return d * b(*this) * x.equals(zero).select(one, x).apply<LogOp>();
  });
}

/// A tie gives each side half.
static void extremum(Backward &b, Operation *op) {
  Expr y = b(op->getResult(0)), d = b.incoming(y);
  Expr share =
      b(op->getOperand(0)).equals(op->getOperand(1)).select(d * 0.5, d);
  for (Value x : op->getOperands())
    b.add(x, [&] { return y.equals(x).select(share, d.filled(0)); });
}

void MaxOp::backward(Backward &b) { extremum(b, *this); }
void MinOp::backward(Backward &b) { extremum(b, *this); }

void SelectOp::backward(Backward &b) {
  Expr d = b.incoming(*this), condition = b(getCondition());
  b.add(getOnTrue(), [&] { return condition.select(d, d.filled(0)); });
  b.add(getOnFalse(), [&] { return condition.select(d.filled(0), d); });
}

void ConvertOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).to(accumulatorOf(dtypeOf(getOperand())));
  });
}

void WatchOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return b.incoming(*this); });
}

void ConstraintOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).apply<ConstraintOp>(getShardingAttr());
  });
}

/// The cotangent of a replicated value may be a sum that its user wants
/// scattered.
void PinOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  b.add(getOperand(),
        [&] { return getDim() < 0 ? d : d.apply<PinOp>(getAxes(), getDim()); });
}

void ShardLikeOp::backward(Backward &b) {
  b.add(getOperand(),
        [&] { return b.incoming(*this).apply<ShardLikeOp>(getModel()); });
}

void BroadcastOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).wide().reduce(
        Combiner::Sum, otherDims(getType().getRank(), getDims()));
  });
}

void ReshapeOp::backward(Backward &b) {
  b.add(getOperand(),
        [&] { return b.incoming(*this).reshape(shapeOf(getOperand())); });
}

static Dims inverseOf(ArrayRef<int64_t> order) {
  Dims inverse(order.size());
  for (auto [position, source] : llvm::enumerate(order))
    inverse[source] = int64_t(position);
  return inverse;
}

void TransposeOp::backward(Backward &b) {
  b.add(getOperand(),
        [&] { return b.incoming(*this).transpose(inverseOf(getDims())); });
}

void SliceOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  b.add(getOperand(), [&] {
    return b.make<PadOp>(b.typeFor(d.dtype(), shapeOf(getOperand())), d,
                         b.constant({d.dtype()}, 0), getStart(), getStride());
  });
}

void PadOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  Shape inner = shapeOf(getOperand());
  b.add(getOperand(), [&] { return d.slice(inner, getStart(), getStride()); });
  b.add(getFill(), [&] {
    Expr isFill = b.make<PadOp>(
        b.typeFor(DType::Bool, d.shape()), b.constant({DType::Bool, inner}, 0),
        b.constant({DType::Bool}, 1), getStart(), getStride());
    return isFill.select(d, d.filled(0))
        .wide()
        .reduce(Combiner::Sum, otherDims(inner.rank(), {}));
  });
}

void ConcatenateOp::backward(Backward &b) {
  int64_t start = 0;
  for (Value part : getParts()) {
    int64_t size = shapeOf(part)[getDim()];
    b.add(part, [&] { return b.incoming(*this).slice(getDim(), start, size); });
    start += size;
  }
}

void ReverseOp::backward(Backward &b) {
  Expr d = b.incoming(*this);
  b.add(getOperand(),
        [&] { return b.make<ReverseOp>(d.getType(), d, getDim()); });
}

void ReorderOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).apply<ReorderOp>(getDim(), inverseOf(getOrder()));
  });
}

/// These two index as the gather or scatter `op` does.
template <class Op>
static Expr gatherAs(Backward &b, Op op, Expr from) {
  Shape shape =
      *inferGather(from.shape(), op.getIndices(), op.getDims(), op.getBatch());
  return b.make<GatherOp>(b.typeFor(from.dtype(), shape), from, op.getIndices(),
                          op.getDims(), op.getBatch());
}
template <class Op>
static Expr scatterAs(Backward &b, Op op, Combiner combiner, Expr into,
                      Expr updates) {
  return b.make<ScatterOp>(combiner, into, updates, op.getIndices(),
                           op.getDims(), op.getBatch());
}

void GatherOp::backward(Backward &b) {
  Expr d = b.incoming(*this).wide();
  b.add(getOperand(), [&] {
    return scatterAs(b, *this, Combiner::Sum,
                     b.constant({d.dtype(), shapeOf(getOperand())}, 0), d);
  });
}

void ScatterOp::backward(Backward &b) {
  Expr d = b.incoming(*this).wide(), updates = b(getUpdates());
  if (getCombiner() == Combiner::Sum) {
    b.add(getOperand(), [&] { return d; });
    b.add(updates, [&] { return gatherAs(b, *this, d); });
    return;
  }
  if (getCombiner() == Combiner::Product) {
    // Zeros are counted apart, so that the other factors can be found by
    // dividing.
    Expr given = updates.wide(), isZero = given.equals(given.filled(0)),
         factors = isZero.select(given.filled(1), given);
    Expr zeros =
        scatterAs(b, *this, Combiner::Sum, d.filled(0), isZero.to(d.dtype()));
    d = scatterAs(b, *this, Combiner::Product, d, factors);
    b.add(getOperand(),
          [&] { return zeros.equals(d.filled(0)).select(d, d.filled(0)); });
    b.add(updates, [&] {
      return gatherAs(b, *this, zeros)
          .equals(isZero.to(d.dtype()))
          .select(gatherAs(b, *this, d * b(getOperand()).wide()) / factors,
                  given.filled(0));
    });
    return;
  }
  // Otherwise `d` goes to whichever values won their place.
  Expr operandWon, updateWon;
  if (getCombiner() == Combiner::Replace) {
    Expr ids = b.linearIndex(updates.shape());
    Expr nobody = b.constant({DType::I64, d.shape()}, -1);
    Expr winners = scatterAs(b, *this, Combiner::Replace, nobody, ids);
    operandWon = winners.equals(nobody);
    updateWon = gatherAs(b, *this, winners).equals(ids);
  } else {
    operandWon = b(*this).equals(getOperand());
    updateWon = gatherAs(b, *this, b(*this)).equals(updates);
    d = d / scatterAs(b, *this, Combiner::Sum, operandWon.to(d.dtype()),
                      updateWon.to(d.dtype()));
  }
  b.add(getOperand(), [&] { return operandWon.select(d, d.filled(0)); });
  b.add(updates, [&] {
    Expr picked = gatherAs(b, *this, d);
    return updateWon.select(picked, picked.filled(0));
  });
}

/// What comes before each element along `dim` times what comes after, by
/// doubling.
static Expr productOfOthers(Builder &b, Expr x, int64_t dim) {
  int64_t size = x.shape()[dim], rank = x.shape().rank();
  if (size < 2)
    return x.filled(1);
  auto moved = [&](Expr value, int64_t by) {
    Dims start(rank, 0);
    start[dim] = std::max<int64_t>(by, 0);
    Expr kept =
        value.slice(dim, std::max<int64_t>(-by, 0), size - std::abs(by));
    return b.make<PadOp>(x.getType(), kept, b.constant({x.dtype()}, 1), start,
                         Dims(rank, 1));
  };
  Expr before = moved(x, 1), after = moved(x, -1);
  for (int64_t reach = 1; reach < size; reach *= 2) {
    before = before * moved(before, reach);
    after = after * moved(after, -reach);
  }
  return before * after;
}

void ReduceOp::backward(Backward &b) {
  Expr x = b(getOperand()), d = b.incoming(*this);
  auto spread = [&](Expr value) {
    return value.broadcast(x.shape(), otherDims(x.shape().rank(), getDims()));
  };
  auto count = [&](Expr mask) {
    return mask.to(d.wide().dtype()).reduce(Combiner::Sum, getDims());
  };
  b.add(x, [&] {
    if (getCombiner() == Combiner::Sum)
      return spread(d);
    if (getCombiner() != Combiner::Product) {
      Expr won = spread(b(*this)).equals(x);
      Expr share = spread(d.wide() / count(won));
      return won.select(share, share.filled(0));
    }
    // Dividing the product would fail at zeros, and where it underflows.
    Expr others = spread(d.wide()), totals = x.wide();
    for (auto [i, dim] : llvm::enumerate(getDims())) {
      ArrayRef<int64_t> done = getDims().take_front(i);
      Expr partial =
          totals.reduce(Combiner::Product, done)
              .broadcast(x.shape(), otherDims(x.shape().rank(), done));
      others = others * productOfOthers(b, partial, dim);
    }
    return others;
  });
}

void DotOp::backward(Backward &b) {
  Expr d = b.incoming(*this).to(dtypeOf(getLhs()));
  DotLabels l = labels();
  b.add(getLhs(), [&] { return b.dot({l.result, l.rhs, l.lhs}, d, getRhs()); });
  b.add(getRhs(), [&] { return b.dot({l.lhs, l.result, l.rhs}, getLhs(), d); });
}

/// Out of range a slice reads zeros, so its inverse is a slice too.
void DynamicSliceOp::backward(Backward &b) {
  b.add(getOperand(), [&] {
    return b.incoming(*this).sliceAt(getDim(), -b(getStart()),
                                     shapeOf(getOperand())[getDim()]);
  });
}

void NameOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return b.incoming(*this); });
}

void TapOp::backward(Backward &b) {
  b.add(getOperand(), [&] { return b.incoming(*this); });
}

void BarrierOp::backward(Backward &b) {
  Values operands, cotangents;
  for (auto [operand, result] : llvm::zip(getInputs(), getResults()))
    if (Expr d = b.incoming(result)) {
      operands.push_back(operand);
      cotangents.push_back(d);
    }
  auto barrier =
      BarrierOp::create(b, ValueRange(cotangents).getTypes(), cotangents);
  for (auto [operand, d] : llvm::zip(operands, barrier.getResults()))
    b.add(operand, [&, d = d] { return b(d); });
}

} // namespace weft::ir
