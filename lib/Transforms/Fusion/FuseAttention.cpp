// Gives attention the ops around it that would each be a pass over memory: the
// slices that q, k and v are, the join of their gradients, and the row sums.
// The new op takes attention's place, so nothing moves.

#include "ProgramPass.h"
#include "weft/Dialect/FusedAttention.h"

#include <map>

namespace weft::ir {

#define GEN_PASS_DEF_FUSEATTENTION
#include "weft/Transforms/Passes.h.inc"

/// How many columns a tensor of [batch, tokens, heads, size] takes.
static int64_t widthOf(Value tensor) {
  return shapeOf(tensor)[2] * shapeOf(tensor)[3];
}

/// A GPU's flash kernels move 16 bytes at once, so heads that could start at a
/// multiple of that must go on doing so.
static bool keepsAlignment(const ColumnRun &run, Value tensor) {
  return !targetOf(tensor.getParentBlock()->getParentOp()).isGpu() ||
         byteWidth(dtypeOf(tensor)) != 2 || shapeOf(tensor)[3] % 8 != 0 ||
         (run.first % 8 == 0 && run.pitch % 8 == 0);
}

/// Whether runs that attention reads are the only uses of `whole`, and cover
/// it. Then storing all of it costs no more than storing them.
static bool onlyFeedsAttention(Value whole) {
  SmallVector<std::pair<int64_t, int64_t>> spans;
  int64_t pitch = 0;
  for (Values views = {whole}; !views.empty();)
    for (mlir::OpOperand &use : views.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (isa<ReshapeOp, SliceOp>(user)) {
        views.push_back(user->getResult(0));
        continue;
      }
      if (!isNonEmptyAttention(user) || use.getOperandNumber() > 2)
        return false;
      ColumnRun run = sourceOf(use.get());
      if (run.whole != whole || run.pitch == 0 ||
          (pitch > 0 && run.pitch != pitch) || !keepsAlignment(run, use.get()))
        return false;
      pitch = run.pitch;
      spans.emplace_back(run.first, run.first + widthOf(use.get()));
    }
  llvm::sort(spans);
  int64_t covered = 0;
  for (auto [first, end] : spans)
    covered = first <= covered ? std::max(covered, end) : covered;
  return covered == pitch;
}

/// Takes in the slices of one value, of which k and v have the first choice.
/// `verdicts` keeps what onlyFeedsAttention said before any user was rewritten.
static void findSlices(AttentionLayout &layout,
                       DenseMap<Value, bool> &verdicts) {
  Value shared;
  for (ColumnRun &operand : llvm::reverse(layout.operands)) {
    ColumnRun run = sourceOf(operand.whole);
    if (run.pitch == 0 || (shared && run.whole != shared))
      continue;
    auto [verdict, isNew] = verdicts.try_emplace(run.whole);
    if (isNew)
      verdict->second = onlyFeedsAttention(run.whole);
    if (verdict->second) {
      shared = run.whole;
      operand = run;
    }
  }
}

/// Sums that something else uses, or that a ring's iterations share, stay
/// outside.
static void findRowSums(AttentionLayout &layout, AttentionGradOp op) {
  if (op.getDelta().hasOneUse() &&
      op.getDelta().getParentBlock() == op->getBlock())
    layout.out = summedOutputOf(op);
}

/// The ops that join a gradient to others, as long as each is the only user of
/// the one before.
static Values joinsAfter(Value gradient) {
  Values chain;
  for (Value value = gradient;
       value.hasOneUse() &&
       isa<ReshapeOp, ConvertOp, PadOp, AddOp, ConcatenateOp>(
           *value.user_begin());)
    chain.push_back(value = value.user_begin()->getResult(0));
  return chain;
}

/// Takes in the value that joins the most gradients and is their only use.
static void findJoin(AttentionLayout &layout, AttentionGradOp op) {
  std::array chains = {joinsAfter(op.getDq()), joinsAfter(op.getDk()),
                       joinsAfter(op.getDv())};
  int64_t most = 1;
  for (Value joined : llvm::concat<Value>(chains[1], chains[2])) {
    int64_t count = llvm::count_if(chains, [&](const Values &chain) {
      return llvm::is_contained(chain, joined);
    });
    std::optional runs = count > most ? partsOf(joined, op) : std::nullopt;
    if (runs && std::ranges::count(*runs, joined, &ColumnRun::whole) == count) {
      layout.gradients = *runs;
      most = count;
    }
  }
}

/// The body that defines the step, from arguments that are its inputs.
static Values buildBody(Builder &b, const AttentionLayout &layout,
                        ValueRange arguments) {
  Operation *op = layout.attention;
  Values operands;
  Expr shared;
  size_t next = 0;
  for (auto [run, operand] : llvm::zip(layout.operands, op->getOperands())) {
    Shape shape = shapeOf(operand);
    if (run.pitch > 0 && !shared)
      shared = b(arguments[next++]);
    operands.push_back(run.pitch == 0
                           ? b(arguments[next++])
                           : shared.reshape({shape[0], shape[1], run.pitch})
                                 .slice(2, run.first, widthOf(operand))
                                 .reshape(shape));
  }
  for (mlir::OpOperand &operand : op->getOpOperands().drop_front(3)) {
    Expr input = b(arguments[next++]);
    if (layout.isSummed(operand)) {
      Expr dOut = b(operands[3]).wide();
      input =
          (dOut * input.reshape(dOut.shape()).wide()).reduce(Combiner::Sum, 3);
    }
    operands.push_back(input);
  }
  Operation *inner = b.clone(*op);
  inner->setOperands(operands);

  AttentionLayout defined(inner);
  std::map<int64_t, Value> parts;
  for (auto [run, own] : llvm::zip(layout.gradients, defined.gradients))
    if (run.pitch > 0)
      parts[run.first] = b(own.whole).reshape(
          {shapeOf(own.whole)[0], shapeOf(own.whole)[1], widthOf(own.whole)});
  Value joined;
  for (auto [run, own] : llvm::zip(layout.gradients, defined.gradients)) {
    if (run.pitch == 0)
      continue;
    if (Value part = parts[0]; !joined)
      joined = b.make<ConcatenateOp>(
          b.typeFor(dtypeOf(part), shapeOf(part).with(2, run.pitch)),
          llvm::to_vector(llvm::make_second_range(parts)), 2);
    own = {joined, run.first, run.pitch};
  }
  return defined.results();
}

/// `old` holds the elements of `exact`, perhaps widened. A user that narrows
/// them again gets `exact` itself.
static void replaceWidened(Value old, Expr exact) {
  for (Operation *user : llvm::to_vector(old.getUsers()))
    if (isa<ReshapeOp>(user) ||
        (isa<ConvertOp>(user) && dtypeOf(user->getResult(0)) == exact.dtype()))
      replaceWidened(user->getResult(0), exact);
  old.replaceAllUsesWith(exact.reshape(shapeOf(old)).to(dtypeOf(old)));
}

/// It leaves the old ops unused.
static void formFusedAttention(const AttentionLayout &layout) {
  tally("attention ops fused");
  Builder b(layout.attention);
  Values inputs = layout.inputs();
  std::unique_ptr body =
      buildBlock(b, ValueRange(inputs).getTypes(), [&](ValueRange arguments) {
        return buildBody(b, layout, arguments);
      });
  auto fused = FusedAttentionOp::create(b, yieldsOf(*body).getTypes(), inputs);
  fused.getRegion().push_back(body.release());
  for (auto [old, result] : llvm::zip(layout.results(), fused.getResults()))
    replaceWidened(old, b(result));
}

namespace {

class FuseAttention
    : public ProgramPass<impl::FuseAttentionBase<FuseAttention>> {
  LogicalResult runOn(FuncOp function) override {
    SmallVector<Operation *> ops;
    function.walk([&](Operation *op) {
      if (isNonEmptyAttention(op) && !isKernel(op->getParentOp()))
        ops.push_back(op);
    });
    // The last goes first, so that no value is replaced before its users are.
    DenseMap<Value, bool> verdicts;
    for (Operation *op : llvm::reverse(ops)) {
      AttentionLayout layout(op);
      findSlices(layout, verdicts);
      if (auto gradient = dyn_cast<AttentionGradOp>(op)) {
        findJoin(layout, gradient);
        findRowSums(layout, gradient);
      }
      if (!llvm::equal(layout.inputs(), op->getOperands()) ||
          !llvm::equal(layout.results(), op->getResults()))
        formFusedAttention(layout);
    }
    if (!ops.empty())
      eraseUnusedOps(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
