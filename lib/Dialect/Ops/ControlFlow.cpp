// The constraints, edges and simplifications of ops that hold regions.

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Backward.h"
#include "weft/Dialect/Program.h"
#include "weft/Dialect/Stages.h"

#include "llvm/ADT/SmallBitVector.h"

namespace weft::ir {

using mlir::Block;
using mlir::TypeRange;

static LogicalResult expectBody(Operation *op, Block &body,
                                TypeRange arguments) {
  if (body.empty() || !isa<YieldOp>(body.back()))
    return op->emitOpError("expected its body to end in weft.yield");
  if (body.getArgumentTypes() != arguments)
    return op->emitOpError("expected its body to take (") << arguments << ")";
  return success();
}

static bool areStacks(ValueRange stacks, ValueRange slices, int64_t length) {
  return length >= 0 &&
         llvm::all_of_zip(stacks, slices, [&](Value stack, Value slice) {
           return isa<mlir::RankedTensorType>(slice.getType()) &&
                  stack.getType() == stacked(slice.getType(), length);
         });
}

/// What scan and map share: after `inits`, arguments are slices and results
/// stacks.
static LogicalResult verifyStacks(Operation *op, ValueRange inits,
                                  ValueRange xs, int64_t length) {
  Block &body = op->getRegion(0).front();
  SmallVector<Type> arguments(inits.getTypes());
  for (Value x : xs) {
    if (shapeOf(x).rank() == 0 || shapeOf(x)[0] != length)
      return op->emitOpError("expected a first dimension of ")
             << length << " in " << toString(typeOf(x));
    arguments.push_back(sliced(x.getType()));
  }
  if (failed(expectBody(op, body, arguments)))
    return failure();
  ValueRange results = op->getResults();
  if (results.take_front(inits.size()).getTypes() != inits.getTypes() ||
      !areStacks(results.drop_front(inits.size()),
                 yieldsOf(body).take_back(results.size() - inits.size()),
                 length))
    return op->emitOpError("expected its results to be its carries, and then "
                           "stacks of what it yields");
  return success();
}

LogicalResult ScanOp::verifyRegions() {
  return verifyStacks(*this, getInits(), getXs(), getLength());
}

LogicalResult MapOp::verifyRegions() {
  if (failed(verifyStacks(*this, {}, getXs(), getLength())))
    return failure();
  return yieldsOf(*getBody()).size() == getNumResults()
             ? success()
             : emitOpError("expected a result for each yield");
}

LogicalResult WhileOp::verifyRegions() {
  if (getInits().empty() ||
      typeOf(getInits()[0]) != TensorType{DType::Bool, {}} ||
      getResultTypes() != getOperandTypes())
    return emitOpError("expected carries that start with a bool scalar, and "
                       "results of their types");
  return expectBody(*this, *getBody(), getOperandTypes());
}

LogicalResult SwitchOp::verifyRegions() {
  for (mlir::Region &branch : getBranches())
    if (failed(expectBody(*this, branch.front(), {})))
      return failure();
  if (getBranches().empty() ||
      yieldsOf(*getBody(0)).getTypes() != getResultTypes())
    return emitOpError("expected a first branch that yields its results");
  return success();
}

static LogicalResult expectYields(Operation *op, TypeRange arguments,
                                  TypeRange yields) {
  Block &body = op->getRegion(0).front();
  if (failed(expectBody(op, body, arguments)))
    return failure();
  return yieldsOf(body).getTypes() == yields
             ? success()
             : op->emitOpError("expected its body to yield (") << yields << ")";
}

LogicalResult RematOp::verifyRegions() {
  return expectYields(*this, {}, getResultTypes());
}

LogicalResult CustomVjpOp::verifyRegions() {
  if (getResultTypes() != getValues().getTypes())
    return emitOpError("expected results of the types of its values");
  return expectYields(*this, getResultTypes(), getInputs().getTypes());
}

/// Whether each of `wholes` is `ways` of its part, joined along its one of
/// `dims`.
static bool areJoined(ValueRange wholes, ValueRange parts,
                      ArrayRef<int64_t> dims, int64_t ways) {
  return llvm::all_of_zip(
      wholes, parts, dims, [&](Value whole, Value part, int64_t dim) {
        TensorType type = typeOf(whole);
        if (dim < -1 || dim >= type.shape.rank() ||
            (dim >= 0 && type.shape[dim] % ways != 0))
          return false;
        if (dim >= 0)
          type.shape = type.shape.with(dim, type.shape[dim] / ways);
        return fromMLIR(part.getType()) == type;
      });
}

LogicalResult PerDeviceOp::verifyRegions() {
  absl::StatusOr axes = resolve(getAxes(), meshOf(*this));
  if (!axes.ok())
    return emitIfError(*this, axes.status());
  if (getAxes().names.size() != 1 || getAxes().names[0].size != 0)
    return emitOpError("expected one whole axis");
  Block &body = *getBody();
  if (failed(expectBody(*this, body, body.getArgumentTypes())))
    return failure();
  if (!areJoined(getInputs(), body.getArguments(), getSplits(),
                 sizeOf(*axes)) ||
      !areJoined(getResults(), yieldsOf(body), getJoins(), sizeOf(*axes)))
    return emitOpError("expected its body to take and yield equal parts of its "
                       "inputs and results");
  return success();
}

static SmallVector<Edge> loopEdges(Operation *loop, unsigned carries) {
  Block &body = loop->getRegion(0).front();
  SmallVector<Edge> edges;
  for (unsigned i = 0; i < carries; ++i)
    edges.push_back({{&loop->getOpOperand(i), &body.back().getOpOperand(i)},
                     {loop->getResult(i), body.getArgument(i)}});
  for (unsigned i = carries; i < loop->getNumOperands(); ++i)
    edges.push_back({{&loop->getOpOperand(i)}, {body.getArgument(i)}});
  for (unsigned i = carries; i < loop->getNumResults(); ++i)
    edges.push_back({{&body.back().getOpOperand(i)}, {loop->getResult(i)}});
  return edges;
}

SmallVector<Edge> ScanOp::edges() {
  return loopEdges(*this, getInits().size());
}
SmallVector<Edge> WhileOp::edges() {
  return loopEdges(*this, getInits().size());
}

SmallVector<Edge> SwitchOp::edges() {
  SmallVector<Edge> all;
  for (mlir::OpResult result : getResults()) {
    Edge &edge = all.emplace_back(Edge{{}, {result}});
    for (mlir::Region &branch : getBranches())
      edge.sources.push_back(
          &branch.front().back().getOpOperand(result.getResultNumber()));
  }
  return all;
}

SmallVector<Edge> BarrierOp::edges() {
  SmallVector<Edge> all;
  for (auto [operand, result] :
       llvm::zip(getOperation()->getOpOperands(), getResults()))
    all.push_back({{&operand}, {result}});
  return all;
}

bool ScanOp::agrees() {
  ValueRange yields = yieldsOf(*getBody());
  return yields.size() == getNumResults() &&
         yields.take_front(getInits().size()).getTypes() ==
             getInits().getTypes();
}

bool WhileOp::agrees() {
  return yieldsOf(*getBody()).getTypes() == getResultTypes();
}

bool SwitchOp::agrees() {
  return llvm::all_of(getBranches(), [&](mlir::Region &branch) {
    return yieldsOf(branch.front()).getTypes() == getResultTypes();
  });
}

bool BarrierOp::agrees() { return getOperandTypes() == getResultTypes(); }

static llvm::SmallBitVector usedResults(Operation *op) {
  llvm::SmallBitVector used(op->getNumResults());
  for (mlir::OpResult result : op->getResults())
    used[result.getResultNumber()] = !result.use_empty();
  return used;
}

static Values keep(ValueRange values, const llvm::SmallBitVector &kept) {
  Values result;
  for (auto [i, value] : llvm::enumerate(values))
    if (kept[i])
      result.push_back(value);
  return result;
}

/// Copies the ops of `body` that lead to the `kept` yields.
static Values cloneLive(Builder &b, Block &body,
                        const llvm::SmallBitVector &kept,
                        mlir::IRMapping &mapping) {
  llvm::DenseSet<Value> live;
  liveYields(body, 0, kept, live);
  for (Operation &op : body.without_terminator())
    if (!mlir::wouldOpBeTriviallyDead(&op) ||
        llvm::any_of(op.getResults(),
                     [&](Value v) { return live.contains(v); }))
      b.clone(op, mapping);
  return lookUp(mapping, keep(yieldsOf(body), kept));
}

static LogicalResult replaceKept(mlir::PatternRewriter &rewriter, Operation *op,
                                 Operation *smaller,
                                 const llvm::SmallBitVector &kept) {
  rewriter.replaceAllUsesWith(keep(op->getResults(), kept),
                              smaller->getResults());
  rewriter.eraseOp(op);
  return success();
}

/// Drops the carries, slices and stacks that nothing needs.
LogicalResult ScanOp::canonicalize(ScanOp op, mlir::PatternRewriter &rewriter) {
  if (!op.agrees())
    return failure();
  Block &body = *op.getBody();
  size_t carries = op.getInits().size();
  llvm::DenseSet<Value> live;
  llvm::SmallBitVector results =
                           liveYields(body, carries, usedResults(op), live),
                       operands(op->getNumOperands());
  for (auto [i, argument] : llvm::enumerate(body.getArguments()))
    operands[i] = i < carries ? results.test(i) : live.contains(argument);
  if (results.all() && operands.all())
    return failure();

  Builder b(op.getLoc(), rewriter);
  Values inits = keep(op.getInits(), results),
         all = keep(op->getOperands(), operands);
  ScanOp smaller = buildScan(
      b, op.getLength(), op.getReverse(), inits,
      ValueRange(all).drop_front(inits.size()), [&](ValueRange arguments) {
        mlir::IRMapping mapping;
        mapping.map(keep(body.getArguments(), operands), arguments);
        return cloneLive(b, body, results, mapping);
      });
  inheritMicrobatchLoop(smaller, op);
  return replaceKept(rewriter, op, smaller, results);
}

LogicalResult SwitchOp::canonicalize(SwitchOp op,
                                     mlir::PatternRewriter &rewriter) {
  llvm::SmallBitVector results = usedResults(op);
  if (!op.agrees() || results.all())
    return failure();
  Builder b(op.getLoc(), rewriter);
  SwitchOp smaller =
      buildSwitch(b, op.getIndex(), op->getNumRegions(), [&](size_t i) {
        mlir::IRMapping mapping;
        return cloneLive(b, *op.getBody(i), results, mapping);
      });
  return replaceKept(rewriter, op, smaller, results);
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
