#include "weft/Dialect/FusedAttention.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Program.h"
#include "weft/Support/Status.h"

namespace weft::ir {

bool isNonEmptyAttention(Operation *op) {
  return isa<AttentionOp, AttentionGradOp>(op) &&
         shapeOf(op->getOperand(0)).elements() > 0 &&
         shapeOf(op->getOperand(1)).elements() > 0;
}

static int64_t tokensOf(Value tensor) {
  return shapeOf(tensor)[0] * shapeOf(tensor)[1];
}

/// The column at which `part` starts in each of the `tokens` rows of `whole`,
/// if it takes one run of them. No `stride` means 1 along each dimension.
static std::optional<int64_t> firstColumnOf(const Shape &part,
                                            const Shape &whole, int64_t tokens,
                                            ArrayRef<int64_t> start,
                                            ArrayRef<int64_t> stride = {}) {
  std::vector<int64_t> strides = whole.strides();
  int64_t rows = 1, first = 0;
  for (int d = 0; d < whole.rank(); rows *= part[d++]) {
    if (part[d] == whole[d])
      continue;
    if (rows != tokens || (part[d] > 1 && !stride.empty() && stride[d] != 1))
      return std::nullopt;
    first += start[d] * strides[d];
  }
  return first;
}

ColumnRun sourceOf(Value tensor) {
  int64_t tokens = tokensOf(tensor);
  ColumnRun run{tensor};
  while (true) {
    if (auto reshape = run.whole.getDefiningOp<ReshapeOp>()) {
      run.whole = reshape.getOperand();
      continue;
    }
    auto slice = run.whole.getDefiningOp<SliceOp>();
    if (!slice)
      return run;
    Shape whole = shapeOf(slice.getOperand());
    std::optional first = firstColumnOf(shapeOf(slice), whole, tokens,
                                        slice.getStart(), slice.getStride());
    if (!first)
      return run;
    run = {slice.getOperand(), run.first + *first, whole.elements() / tokens};
  }
}

/// What `value` holds before it is reshaped, or widened to its accumulator.
static Value originOf(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (!isa<ReshapeOp>(op) &&
        !(isa<ConvertOp>(op) && isFloat(dtypeOf(op->getOperand(0))) &&
          dtypeOf(value) == accumulatorOf(dtypeOf(op->getOperand(0)))))
      break;
    value = op->getOperand(0);
  }
  return value;
}

/// Notes in `runs` where each gradient lies in `value`, whose first column is
/// `first`. Fails unless all the rest of it is zero.
static bool findParts(Value value, int64_t first, int64_t tokens,
                      AttentionGradOp op, ColumnRuns &runs) {
  value = originOf(value);
  auto findIn = [&](Value part, ArrayRef<int64_t> start,
                    ArrayRef<int64_t> stride) {
    std::optional at =
        firstColumnOf(shapeOf(part), shapeOf(value), tokens, start, stride);
    return at && findParts(part, first + *at, tokens, op, runs);
  };
  if (auto add = value.getDefiningOp<AddOp>())
    return findParts(add.getLhs(), first, tokens, op, runs) &&
           findParts(add.getRhs(), first, tokens, op, runs);
  if (auto pad = value.getDefiningOp<PadOp>())
    return isSplatOf(pad.getFill(), 0) &&
           findIn(pad.getOperand(), pad.getStart(), pad.getStride());
  if (auto join = value.getDefiningOp<ConcatenateOp>()) {
    Dims start(shapeOf(join).rank(), 0);
    return llvm::all_of(join.getParts(), [&](Value part) {
      bool isFound = findIn(part, start, {});
      start[join.getDim()] += shapeOf(part)[join.getDim()];
      return isFound;
    });
  }
  for (auto [run, gradient] : llvm::zip(runs, op->getResults()))
    if (value == gradient && run.whole == gradient &&
        tokensOf(gradient) == tokens) {
      run = {Value(), first};
      return true;
    }
  return false;
}

std::optional<ColumnRuns> partsOf(Value joined, AttentionGradOp op) {
  int64_t tokens = tokensOf(op.getDk()),
          pitch = shapeOf(joined).elements() / tokens;
  ColumnRuns runs = AttentionLayout(op).gradients;
  if (!findParts(joined, 0, tokens, op, runs))
    return std::nullopt;
  SmallVector<std::pair<int64_t, int64_t>, 3> spans;
  for (auto [run, gradient] : llvm::zip(runs, op->getResults()))
    if (!run.whole) {
      run = {joined, run.first, pitch};
      spans.emplace_back(run.first, shapeOf(gradient).elements() / tokens);
    }
  llvm::sort(spans);
  int64_t end = 0;
  for (auto [first, width] : spans)
    if (first != std::exchange(end, first + width))
      return std::nullopt;
  return spans.size() > 1 && end == pitch ? std::optional(runs) : std::nullopt;
}

Value summedOutputOf(AttentionGradOp op) {
  Value delta = op.getDelta();
  while (auto reshape = delta.getDefiningOp<ReshapeOp>())
    delta = reshape.getOperand();
  auto sum = delta.getDefiningOp<ReduceOp>();
  if (!sum || sum.getCombiner() != Combiner::Sum || sum.getDims().empty() ||
      sum.getDims().front() != shapeOf(sum).rank())
    return {};
  auto product = originOf(sum.getOperand()).getDefiningOp<MulOp>();
  if (!product || dtypeOf(product) != dtypeOf(delta))
    return {};
  Value dOut = originOf(op.getDOut()), lhs = originOf(product.getLhs()),
        rhs = originOf(product.getRhs());
  Value out = lhs == dOut ? rhs : rhs == dOut ? lhs : Value();
  return out && dtypeOf(out) == dtypeOf(op.getDOut()) ? out : Value();
}

/// The buffers that hold the runs, with one that several share listed once.
static Values buffersOf(const ColumnRuns &runs) {
  Values buffers;
  bool isListed = false;
  for (const ColumnRun &run : runs)
    if (run.pitch == 0 || !std::exchange(isListed, true))
      buffers.push_back(run.whole);
  return buffers;
}

AttentionLayout::AttentionLayout(Operation *attention) : attention(attention) {
  for (auto [run, operand] : llvm::zip(operands, attention->getOperands()))
    run = {operand};
  if (isa<AttentionGradOp>(attention))
    for (auto [run, result] : llvm::zip(gradients, attention->getResults()))
      run = {result};
}

Values AttentionLayout::inputs() const {
  Values all = buffersOf(operands);
  for (mlir::OpOperand &operand : attention->getOpOperands().drop_front(3))
    all.push_back(isSummed(operand) ? out : operand.get());
  return all;
}

Values AttentionLayout::results() const {
  if (isa<AttentionOp>(attention))
    return attention->getResults();
  Values all = buffersOf(gradients);
  llvm::append_range(all, attention->getResults().drop_front(3));
  return all;
}

bool AttentionLayout::isSummed(mlir::OpOperand &operand) const {
  return out && &operand == &cast<AttentionGradOp>(attention).getDeltaMutable();
}

absl::StatusOr<AttentionLayout> AttentionLayout::of(FusedAttentionOp op) {
  mlir::Block &body = *op.getBody();
  auto found = llvm::make_filter_range(llvm::make_pointer_range(body),
                                       isNonEmptyAttention);
  if (!llvm::hasSingleElement(found))
    return invalidArgument(
        "expected one attention or attention_grad that is not empty");

  AttentionLayout layout(*found.begin());
  llvm::SmallDenseSet<Value> shared;
  for (ColumnRun &run : layout.operands)
    if (run = sourceOf(run.whole); run.pitch > 0)
      shared.insert(run.whole);
  if (auto gradient = dyn_cast<AttentionGradOp>(layout.attention)) {
    layout.out = summedOutputOf(gradient);
    for (Value yield : yieldsOf(body))
      if (std::optional runs = partsOf(yield, gradient);
          runs && dtypeOf(yield) == dtypeOf(gradient.getDq()))
        layout.gradients = *runs;
  }
  if (shared.size() > 1 || !llvm::equal(layout.inputs(), body.getArguments()))
    return invalidArgument(
        "expected the inputs to be attention's operands in order, except that "
        "q, k and v may be runs of columns in one input, and that delta may be "
        "the row sums of d_out times an input");
  if (!llvm::equal(layout.results(), yieldsOf(body)))
    return invalidArgument(
        "expected the results to be attention's in order, except that dq, dk "
        "and dv may lie side by side in one");
  return layout;
}

} // namespace weft::ir
