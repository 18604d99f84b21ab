// The derivatives and folds of elementwise ops. Scalars.cpp has their
// arithmetic. In a derivative, `d` is the cotangent of the result.

#include "Rules.h"
#include "weft/Dialect/Backward.h"

#include <numbers>

namespace weft::ir {

using mlir::OpFoldResult;
using mlir::PatternRewriter;

LogicalResult BitcastOp::verify() {
  if (byteWidth(dtypeOf(getOperand())) != byteWidth(dtypeOf(*this)))
    return emitOpError("expected dtypes of the same width");
  return success();
}

OpFoldResult MulOp::fold(FoldAdaptor) {
  if (isSplatOf(getRhs(), 1))
    return getLhs();
  return isSplatOf(getLhs(), 1) ? getRhs() : OpFoldResult();
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  return getOnTrue() == getOnFalse() ? getOnTrue() : OpFoldResult();
}

OpFoldResult ConvertOp::fold(FoldAdaptor adaptor) {
  // A float that was widened is still exactly what it was.
  if (auto inner = getOperand().getDefiningOp<ConvertOp>()) {
    DType from = dtypeOf(inner.getOperand()), via = dtypeOf(inner);
    if (isFloat(from) && isFloat(via) && byteWidth(from) < byteWidth(via)) {
      setOperand(inner.getOperand());
      return getResult();
    }
  }
  auto splat =
      llvm::dyn_cast_if_present<mlir::SplatElementsAttr>(adaptor.getOperand());
  if (splat && isFloat(dtypeOf(getOperand())))
    return splatOf(getType(),
                   splat.getSplatValue<mlir::FloatAttr>().getValueAsDouble());
  return foldUnchanged(*this);
}

/// x + scatter(zeros) is scatter(x), which touches only the updated rows. Tied
/// embeddings have such a gradient. Until the program is partitioned, the sum
/// is better: its two partial values share one collective.
LogicalResult AddOp::canonicalize(AddOp op, PatternRewriter &rewriter) {
  if (!op->getParentOfType<FuncOp>()->hasAttr(attr::Partitioned))
    return failure();
  for (unsigned side : {0, 1}) {
    auto scatter = op->getOperand(side).getDefiningOp<ScatterOp>();
    if (!scatter || !scatter->hasOneUse() ||
        scatter.getCombiner() != Combiner::Sum ||
        !isSplatOf(scatter.getOperand(), 0))
      continue;
    Operation *onto = rewriter.clone(*scatter);
    onto->setOperand(0, op->getOperand(1 - side));
    rewriter.replaceOp(op, onto);
    return success();
  }
  return failure();
}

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

} // namespace weft::ir
