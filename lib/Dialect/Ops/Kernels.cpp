// The ops that lowering forms, each of which becomes a kernel or a library
// call.

#include "Rules.h"
#include "weft/Dialect/FusedAttention.h"
#include "weft/Dialect/FusionPlan.h"

namespace weft::ir {

static LogicalResult verifyKernel(Operation *op) {
  mlir::Block &body = op->getRegion(0).front();
  ValueRange roots = body.getTerminator()->getOperands();
  if (body.getArgumentTypes() != op->getOperandTypes() ||
      roots.getTypes() != op->getResultTypes() || roots.empty())
    return op->emitOpError("expected a body that takes its inputs and yields "
                           "its results, of which there is at least one");
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  if (failed(verifyKernel(*this)))
    return failure();
  mlir::Block &body = *getBody();
  ValueRange roots = body.getTerminator()->getOperands();
  Operation *previous = nullptr;
  for (Value root : roots) {
    Operation *op = root.getDefiningOp();
    if (!op || (previous && !previous->isBeforeInBlock(op)))
      return emitOpError("expected it to yield results of its ops, in order");
    previous = op;
  }
  for (Operation &op : body.without_terminator()) {
    auto constant = dyn_cast<ConstantOp>(op);
    bool fits =
        isa<Pointwise, Indexing>(op) && (!constant || constant.isSplat());
    if (isa<ReduceOp>(op))
      fits = llvm::is_contained(roots, op.getResult(0));
    if (auto scatter = dyn_cast<ScatterOp>(op))
      fits = roots.size() == 1 && roots[0] == scatter &&
             isa<mlir::BlockArgument>(scatter.getOperand());
    if (!fits)
      return op.emitOpError("cannot be at this place in a fusion");
  }
  return success();
}

LogicalResult FusionGroupOp::verifyRegions() {
  if (failed(verifyKernel(*this)))
    return failure();
  Values results;
  size_t buffers = 0;
  for (Operation &op : getBody()->without_terminator()) {
    auto member = dyn_cast<FusionOp>(op);
    if (!member || !canJoinGroup(member))
      return op.emitOpError("cannot be in a group, which holds only fusions "
                            "that store something and have no scatter");
    if (!llvm::all_of(op.getOperands(), llvm::IsaPred<mlir::BlockArgument>))
      return op.emitOpError("cannot read a result of its own group");
    llvm::append_range(results, op.getResults());
    buffers += op.getNumOperands() + op.getNumResults();
  }
  if (!llvm::equal(results, getBody()->getTerminator()->getOperands()))
    return emitOpError("expected it to yield all results of its fusions, in "
                       "order");
  if (buffers > MaxKernelBuffers)
    return emitOpError("expected its fusions to have at most ")
           << MaxKernelBuffers << " operands and results, but they have "
           << buffers;
  return success();
}

LogicalResult MatmulOp::verifyRegions() {
  if (failed(verifyKernel(*this)))
    return failure();
  auto dot = dyn_cast<DotOp>(getBody()->front());
  if (!dot || getInputs().size() < 2 ||
      !llvm::equal(dot->getOperands(), getBody()->getArguments().take_front(2)))
    return emitOpError(
        "expected a body that starts with a dot of its first two inputs");
  return success();
}

LogicalResult FusedAttentionOp::verifyRegions() {
  return failure(
      failed(verifyKernel(*this)) ||
      failed(emitIfError(*this, AttentionLayout::of(*this).status())));
}

Work CopyOp::work() { return {.bytes = bytesUsedBy(*this)}; }

} // namespace weft::ir
