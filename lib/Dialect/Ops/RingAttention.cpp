// Attention along a split sequence. Each device keeps its queries, and the
// blocks of keys and values go round a ring, so that no device holds more than
// two. In the gradient, the sums for dk and dv travel with their block.

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/HaloExchange.h"

namespace weft::ir {
namespace {

template <class Op>
class Ring {
public:
  /// Returns the next sums, given the op for one block and where its keys
  /// start.
  using Round = llvm::function_ref<Values(Op, Expr keyStart, ValueRange sums)>;

  Ring(Op op, const Locality &where, Builder &b)
      : op(op), b(b),
        halo(b, where.mesh, where.axes[where.rule.operands[0][1][0]]),
        queries(shapeOf(op.getQ())[1]), keys(shapeOf(op.getK())[1]),
        count(halo.count()) {
    hidePadding(where);
    if (op.getWindow() == 0 || queries != keys)
      return;
    int64_t reach = llvm::divideCeilSigned(op.getWindow() - 1, keys),
            ahead = op.getCausal() ? 0 : reach;
    if (reach < count && ahead + reach < count) {
      first = -ahead;
      count = ahead + reach + 1;
    }
  }

  /// The first `traveling` of `sums` belong to the keys, and end at their
  /// owner.
  Values run(ValueRange sums, size_t traveling, Round round) {
    Values block = {op.getK(), op.getV()};
    if (op.getKSegments())
      block.push_back(op.getKSegments());
    size_t size = block.size();
    Values state = rotate(block, size, first);
    llvm::append_range(state, sums);
    if (count > 1) {
      Value distances = b.iota(DType::I32, {count - 1}, 0) + double(first);
      state = buildScan(b, count - 1, false, state, distances,
                        [&](ValueRange given) {
                          // Sent first, so that it can travel while this block
                          // is worked on.
                          Values next = rotate(given.take_front(size), size, 1);
                          next.append(rotate(visit(given.drop_back(), size,
                                                   b(given.back()), round),
                                             traveling, 1));
                          return next;
                        })
                  .getResults();
    }
    int64_t last = first + count - 1;
    return rotate(
        visit(state, size, b.constant({DType::I32}, double(last)), round),
        traveling, -last);
  }

private:
  /// Padding becomes zeros, and its keys get the segment that no query has.
  void hidePadding(const Locality &where) {
    int64_t allQueries = where.operandShapes[0][1],
            allKeys = where.operandShapes[1][1];
    auto hide = [&](mlir::OpOperand &operand, int64_t dim, int64_t size,
                    double fill = 0) {
      Expr value = b(operand.get());
      if (size % halo.count() != 0)
        operand.set(halo.isReal(value.shape(), dim, size)
                        .select(value, value.filled(fill)));
    };
    hide(op.getKMutable(), 1, allKeys);
    hide(op.getVMutable(), 1, allKeys);
    if (int64_t batch = shapeOf(op.getQ())[0]; allKeys % halo.count() != 0) {
      if (!op.getKSegments()) {
        op.getQSegmentsMutable().assign(
            b.constant({DType::I32, {batch, queries}}, 0));
        op.getKSegmentsMutable().assign(
            b.constant({DType::I32, {batch, keys}}, 0));
      }
      hide(op.getKSegmentsMutable()[0], 1, allKeys, INT32_MIN);
    }
    if constexpr (std::is_same_v<Op, AttentionGradOp>) {
      for (mlir::OpOperand *rows : {&op.getQMutable(), &op.getDOutMutable(),
                                    &op.getLseMutable(), &op.getDeltaMutable()})
        hide(*rows, 1, allQueries);
      if (op.getBias())
        hide(op.getBiasMutable()[0], 2, allQueries);
    }
  }

  Values rotate(ValueRange values, size_t moving, int64_t by) const {
    Values moved = values;
    for (Value &value : llvm::MutableArrayRef(moved).take_front(moving))
      value = halo.receive(b(value), rotation(halo.count(), by));
    return moved;
  }

  /// `state` starts with a block of `size` values from `distance` devices back.
  Values visit(ValueRange state, size_t size, Expr distance, Round round) {
    Expr own = halo.position();
    Expr owner = (own - distance + double(halo.count()))
                     .apply<RemOp>(own.filled(double(halo.count())));
    Expr keyStart = owner * double(keys);
    Value bias = op.getBias() ? b(op.getBias()).sliceAt(3, keyStart, keys)
                              : Value(),
          offsets;
    if (op.getCausal() || op.getWindow() > 0 || op.getSeeds())
      offsets =
          b.make<ConcatenateOp>(b.typeFor(DType::I32, {2}),
                                ValueRange{(own * double(queries)).reshape({1}),
                                           keyStart.reshape({1})},
                                0);
    auto copy = cast<Op>(b.clone(*op));
    copy.getKMutable().set(state[0]);
    copy.getVMutable().set(state[1]);
    if (size > 2)
      copy.getKSegmentsMutable().assign(state[2]);
    if (bias)
      copy.getBiasMutable().assign(bias);
    if (offsets)
      copy.getOffsetsMutable().assign(offsets);
    if (copy->getNumResults() == 4)
      copy->getResult(3).setType(bias.getType());
    return round(copy, keyStart, state.drop_front(size));
  }

  Op op;
  Builder &b;
  HaloExchange halo;
  int64_t queries, keys;
  /// A device sees `count` blocks, of which the first is from `first` devices
  /// back. A window needs only the nearest.
  int64_t count, first = 0;
};

} // namespace

static Expr wideZerosLike(Builder &b, Value value) {
  return b.constant({accumulatorOf(dtypeOf(value)), shapeOf(value)}, 0);
}

Values AttentionOp::localize(const Locality &where) {
  if (!where.isShifted(where.rule.operands[0][1][0]))
    return {};
  Builder b(*this);
  double lowest = dtypeOf(getLse()) == DType::F64
                      ? std::numeric_limits<double>::lowest()
                      : std::numeric_limits<float>::lowest();
  auto merge = [&](AttentionOp block, Expr, ValueRange sums) -> Values {
    Expr out = b(sums[0]), lse = b(sums[1]),
         top = lse.apply<MaxOp>(block.getLse());
    Expr before = (lse - top).apply<ExpOp>(),
         added = (b(block.getLse()) - top).apply<ExpOp>(),
         total = before + added;
    auto share = [&](Expr weight) {
      return (weight / total).broadcast(out.shape(), {0, 1, 2});
    };
    Expr kept = out * share(before);
    return {kept + b(block.getOut()).wide() * share(added),
            top + total.apply<LogOp>()};
  };
  Values results =
      Ring(*this, where, b)
          .run({wideZerosLike(b, getOut()), b(getLse()).filled(lowest)}, 0,
               merge);
  return {b(results[0]).to(dtypeOf(getOut())), results[1]};
}

Values AttentionGradOp::localize(const Locality &where) {
  if (!where.isShifted(where.rule.operands[0][1][0]))
    return {};
  Builder b(*this);
  auto add = [&](AttentionGradOp block, Expr keyStart, ValueRange sums) {
    Values next, terms = {block.getDk(), block.getDv(), block.getDq()};
    for (auto [sum, term] : llvm::zip(sums, terms))
      next.push_back(b(sum) + b(term).wide());
    if (getDBias())
      next.push_back(
          b(sums[3]) +
          b(block.getDBias()).sliceAt(3, -keyStart, shapeOf(getDBias())[3]));
    return next;
  };
  Values sums;
  for (Value result :
       {Value(getDk()), Value(getDv()), Value(getDq()), Value(getDBias())})
    if (result)
      sums.push_back(wideZerosLike(b, result));
  sums = Ring(*this, where, b).run(sums, 2, add);
  std::rotate(sums.begin(), sums.begin() + 2, sums.begin() + 3);
  for (auto [sum, result] : llvm::zip(sums, getResults()))
    sum = b(sum).to(dtypeOf(result));
  return sums;
}

} // namespace weft::ir
