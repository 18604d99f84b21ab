// NCCL chooses the order of a sum for each communicator, so two groups of
// devices that add the same floats can get different bits. Where that matters,
// devices exchange the terms and add them up themselves.

#include "CollectivePacking.h"
#include "ProgramPass.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

#define GEN_PASS_DEF_ORDERREDUCTIONS
#include "weft/Transforms/Passes.h.inc"

/// Up to this size, one collective is worth sending every term to every device.
constexpr int64_t SmallBytes = 64 << 10;

static Expr gatherRows(Builder &b, Expr row, const AxisNames &axes,
                       int64_t ranks) {
  return b.make<AllGatherOp>(b.typeFor(row.dtype(), row.shape().with(0, ranks)),
                             row, axes, 0);
}

/// From a row for each rank to the total of this rank's rows.
static Expr scatterRows(Builder &b, Expr rows, const AxisNames &axes,
                        Combiner combiner) {
  int64_t ranks = rows.shape()[0], length = rows.shape()[1];
  return b
      .make<AllToAllOp>(b.typeFor(rows.dtype(), {1, ranks, length}),
                        rows.reshape({ranks, 1, length}), axes, 0, 1)
      .reduce(combiner, 1);
}

static Expr inOrder(Builder &b, ReduceScatterOp op, int64_t) {
  BlockCollective blocks(op);
  return blocks.unpack(scatterRows(b, blocks.pack(b(op.getOperand())),
                                   op.getAxes(), op.getCombiner()));
}

static Expr inOrder(Builder &b, AllReduceOp op, int64_t ranks) {
  int64_t count = shapeOf(op).elements(),
          part = llvm::divideCeilSigned(count, ranks);
  Expr row = b(op.getOperand()).reshape({1, count});
  if (typeOf(op).bytes() <= SmallBytes)
    return gatherRows(b, row, op.getAxes(), ranks)
        .reduce(op.getCombiner(), 0)
        .reshape(shapeOf(op));
  Expr own = scatterRows(b, row.padTo(1, ranks * part).reshape({ranks, part}),
                         op.getAxes(), op.getCombiner());
  return gatherRows(b, own, op.getAxes(), ranks)
      .reshape({ranks * part})
      .slice(0, 0, count)
      .reshape(shapeOf(op));
}

template <class Op>
static void order(FuncOp function, bool all) {
  for (Op op : allOps<Op>(function)) {
    int64_t ranks = sizeOf(resolveIn(op, op.getAxes()));
    bool hasTwin =
        ranks < devicesPerStage(op) && !op->hasAttr(attr::Unreplicated);
    bool rounds =
        isFloat(dtypeOf(op)) && (op.getCombiner() == Combiner::Sum ||
                                 op.getCombiner() == Combiner::Product);
    // Two terms give the same either way round.
    if (ranks < 3 || !rounds || !(all || hasTwin) ||
        shapeOf(op).elements() == 0)
      continue;
    Builder b(op);
    op.replaceAllUsesWith(inOrder(b, op, ranks));
    op.erase();
  }
}

namespace {

class OrderReductions
    : public ProgramPass<impl::OrderReductionsBase<OrderReductions>> {
public:
  using ProgramPass::ProgramPass;

private:
  LogicalResult runOn(FuncOp function) override {
    order<AllReduceOp>(function, all);
    order<ReduceScatterOp>(function, all);
    return success();
  }
};

} // namespace
} // namespace weft::ir
