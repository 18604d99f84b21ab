// Generates a kernel that holds rows in registers. A thread group takes a row,
// and each member a few vectors of it, its turns. Those are unrolled, so an
// element is loaded or computed once and stays in a register for as long as it
// is needed.
//
// With column sums, a block's thread groups go through consecutive rows. Each
// member adds up its own columns, and the thread groups combine their sums at
// the end.

#include "Frame.h"
#include "Kernels.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/RowPlan.h"

#include <numeric>

namespace weft::ir::gpu {

namespace arith = mlir::arith;
using Index = ElementBuilder::Index;

/// The most elements that a thread should hold of one row, and of the rows of
/// all full inputs and column sums together.
constexpr int64_t MaxShare = 24, MaxHeld = 120;
/// A block with column sums has several thread groups, so that fewer blocks,
/// and fewer partial sums, keep a multiprocessor busy.
constexpr int64_t SummingThreads = 256;

namespace {

/// One of a member's vectors of a row.
struct Turn {
  /// Whether the row reaches that far. If not, this is its last vector.
  Value isInside;
  /// The position among the row's elements, and in the plan's dimensions after
  /// the rows.
  mlir::AffineExpr position;
  Index index;
};

class RowEmitter {
public:
  RowEmitter(Frame &frame, const RowPlan &plan)
      : frame(frame), b(frame.b), plan(plan),
        lanes(std::gcd(plan.shape[innermost(plan.shape)], frame.maxLanes)),
        vectors(plan.columns() / lanes) {}

  void emit();

private:
  ThreadGroupShape teamShape() const;
  void takeTurns();
  Value both(Value first, Value second) {
    return arith::AndIOp::create(b, first, second);
  }
  Value identityFor(ReduceOp op);
  /// `total` with the terms, where `isWanted`.
  Value accumulate(ReduceOp op, Value total, Value terms, Value isWanted);
  /// Takes and returns the column sums, for each of them in each turn.
  Values emitRow(Value row, Value isActive, ValueRange sums);
  void emitBlockOfRows();

  Frame &frame;
  ScalarBuilder &b;
  const RowPlan &plan;
  const int64_t lanes, vectors;
  ThreadGroup *threadGroup = nullptr;
  SmallVector<Turn> turns;
};

} // namespace

ThreadGroupShape RowEmitter::teamShape() const {
  auto held = int64_t(plan.fullInputs.size() + plan.columnSums.size());
  int64_t share = std::min(MaxShare, MaxHeld / std::max<int64_t>(held, 1)),
          members = llvm::divideCeilSigned(vectors, share / lanes);
  auto within = [](int64_t count, int64_t most) {
    return std::min(int64_t(llvm::PowerOf2Ceil(count)), most);
  };
  ThreadGroupShape shape{
      within(vectors, 32),
      within(llvm::divideCeilSigned(members, 32), frame.maxWarps())};
  if (!plan.columnSums.empty())
    shape.threadsPerBlock = std::max(shape.threadsPerBlock, SummingThreads);
  return shape;
}

void RowEmitter::takeTurns() {
  Shape columns(plan.shape.begin() + plan.rowRank, plan.shape.end());
  int d = innermost(columns);
  mlir::AffineExpr lane = lanes > 1 ? ElementEmitter::lane(b.getContext())
                                    : b.getAffineConstantExpr(0);
  for (int64_t first = 0; first < vectors; first += threadGroup->shape.size()) {
    Value wanted = arith::AddIOp::create(b, threadGroup->member,
                                         frame.constant(first)),
          vector =
              arith::MinUIOp::create(b, wanted, frame.constant(vectors - 1));
    Index index = frame.indexOf(vector, columns.with(d, columns[d] / lanes));
    index[d] = index[d] * lanes + lane;
    turns.push_back({frame.isBelow(wanted, vectors),
                     frame.state.symbolFor(vector) * lanes + lane, index});
  }
}

Value RowEmitter::identityFor(ReduceOp op) {
  return frame.elements(lanes).spread(
      splatValue(b, identityOf(op.getType(), op.getCombiner()), dtypeOf(op)));
}

Value RowEmitter::accumulate(ReduceOp op, Value total, Value terms,
                             Value isWanted) {
  Value next = combine(b, op.getCombiner(), dtypeOf(op), total,
                       frame.elements(lanes).spread(terms));
  return arith::SelectOp::create(b, isWanted, next, total);
}

Values RowEmitter::emitRow(Value row, Value isActive, ValueRange sums) {
  // A thread group without a row keeps in step on the last one, and stores
  // nothing.
  Index rowIndex = frame.indexOf(
      arith::MinUIOp::create(b, row, frame.constant(plan.rows() - 1)),
      plan.rowShape());
  auto indexOf = [&](const Turn &turn) {
    return llvm::to_vector_of<mlir::AffineExpr>(
        llvm::concat<const mlir::AffineExpr>(rowIndex, turn.index));
  };
  auto rowIndexIn = [&](Value root) {
    Index index = rowIndex;
    index.resize(shapeOf(root).rank(), b.getAffineConstantExpr(0));
    return index;
  };
  // It remembers each element. All loads come first, so their waits overlap.
  ElementEmitter e = frame.elements(lanes);
  for (Value input : plan.fullInputs)
    for (const Turn &turn : turns)
      e.element(input, indexOf(turn));

  Values nextSums;
  for (ReduceOp op : plan.rowReductions) {
    Value total = identityFor(op);
    for (const Turn &turn : turns)
      total = accumulate(op, total, e.element(op.getOperand(), indexOf(turn)),
                         turn.isInside);
    if (lanes > 1)
      total = combineLanes(b, total, op.getCombiner(), dtypeOf(op));
    frame.state.held[op] =
        roundTo(b, threadGroup->combine(total, op.getCombiner(), dtypeOf(op)),
                dtypeOf(op));
  }
  for (auto [op, terms] : plan.columnSums)
    for (const Turn &turn : turns)
      nextSums.push_back(accumulate(op, sums[nextSums.size()],
                                    e.element(terms, indexOf(turn)), isActive));

  auto store = [&](ValueRange roots, int64_t count, Value condition,
                   llvm::function_ref<Index(Value)> indexIn) {
    auto values = llvm::map_to_vector(
        roots, [&](Value root) { return e.element(root, indexIn(root)); });
    frame.when(both(isActive, condition), [&] {
      for (auto [root, value] : llvm::zip(roots, values))
        frame.elements(count).store(value, frame.outputs[root], typeOf(root),
                                    indexIn(root));
    });
  };
  store(plan.rowResults, 1, frame.isBelow(threadGroup->member, 1), rowIndexIn);
  for (const Turn &turn : turns)
    store(plan.fullResults, lanes, turn.isInside,
          [&](Value) { return indexOf(turn); });
  return nextSums;
}

void RowEmitter::emitBlockOfRows() {
  Values sums;
  for (const RowPlan::ColumnSum &sum : plan.columnSums)
    sums.append(turns.size(), identityFor(sum.op));
  auto loop = mlir::scf::ForOp::create(
      b, frame.constant(0), frame.constant(plan.rowsPerBlock),
      frame.constant(threadGroup->shape.groupsPerBlock()), sums);
  b.setInsertionPointToStart(loop.getBody());
  Value inBlock = arith::AddIOp::create(b, loop.getInductionVar(),
                                        threadGroup->numberInBlock);
  Value row = arith::AddIOp::create(
      b, inBlock,
      arith::MulIOp::create(b, frame.block, frame.constant(plan.rowsPerBlock)));
  Value isActive = both(frame.isBelow(inBlock, plan.rowsPerBlock),
                        frame.isBelow(row, plan.rows()));
  mlir::scf::YieldOp::create(b,
                             emitRow(row, isActive, loop.getRegionIterArgs()));
  b.setInsertionPointAfter(loop);

  mlir::AffineExpr block = frame.state.symbolFor(frame.block);
  ValueRange totals = loop.getResults();
  for (RowPlan::ColumnSum sum : plan.columnSums)
    for (const Turn &turn : turns) {
      TensorType type = typeOf(sum.op);
      auto store = [&](Value total) {
        frame.when(turn.isInside, [&] {
          frame.elements(lanes).store(roundTo(b, total, type.dtype),
                                      frame.outputs[sum.op], type,
                                      {block, turn.position});
        });
      };
      threadGroup->combineGroups(totals.front(), sum.op.getCombiner(),
                                 type.dtype, store);
      totals = totals.drop_front();
    }
}

void RowEmitter::emit() {
  threadGroup = &frame.formTeams(teamShape(), plan.rows());
  takeTurns();
  if (plan.columnSums.empty()) {
    emitRow(threadGroup->number,
            frame.isBelow(threadGroup->number, plan.rows()), {});
    return;
  }
  frame.blocks = llvm::divideCeilSigned(plan.rows(), plan.rowsPerBlock);
  emitBlockOfRows();
}

void emitRows(Frame &frame, const RowPlan &plan) {
  RowEmitter(frame, plan).emit();
}

} // namespace weft::ir::gpu
