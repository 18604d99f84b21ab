// The constraints on ops that ODS cannot state.

#include "weft/Dialect/FusedAttention.h"
#include "weft/Dialect/FusionPlan.h"
#include "weft/Dialect/Program.h"
#include "weft/Support/Status.h"

namespace weft::ir {

static LogicalResult expectShape(Operation *op, Value value,
                                 const absl::StatusOr<Shape> &expected,
                                 StringRef what = "result") {
  if (!expected.ok())
    return emitIfError(op, expected.status());
  if (shapeOf(value) == *expected)
    return success();
  return op->emitOpError("expected the ")
         << what << " to have shape " << toString(*expected) << ", but found "
         << toString(shapeOf(value));
}

static LogicalResult expectDims(Operation *op, ArrayRef<int64_t> dims,
                                Value of) {
  if (!llvm::is_sorted(dims))
    return op->emitOpError("expected dimensions in rising order");
  return emitIfError(op, checkDims(dims, shapeOf(of).rank()));
}

static LogicalResult expectCombiner(Operation *op, Combiner combiner) {
  DType dtype = dtypeOf(op->getResult(0));
  bool arithmetic = combiner == Combiner::Sum || combiner == Combiner::Product;
  if ((combiner == Combiner::Replace && !isa<ScatterOp>(op)) ||
      (arithmetic && dtype == DType::Bool))
    return op->emitOpError("cannot combine ")
           << toString(dtype) << " with " << toString(combiner);
  return success();
}

LogicalResult ConstantOp::verify() {
  if (!isa<mlir::DenseIntOrFPElementsAttr>(getValue()))
    return emitOpError("expected a dense value");
  return success();
}

LogicalResult IotaOp::verify() { return expectDims(*this, getDim(), *this); }

LogicalResult BitcastOp::verify() {
  if (byteWidth(dtypeOf(getOperand())) != byteWidth(dtypeOf(*this)))
    return emitOpError("expected dtypes of the same width");
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (failed(expectDims(*this, getDims(), *this)))
    return failure();
  return expectShape(*this, getOperand(), pick(shapeOf(*this), getDims()),
                     "operand");
}

LogicalResult ReshapeOp::verify() {
  int64_t from = shapeOf(getOperand()).elements();
  if (int64_t to = shapeOf(*this).elements(); from != to)
    return emitOpError("cannot turn ") << from << " elements into " << to;
  return success();
}

LogicalResult TransposeOp::verify() {
  Shape shape = shapeOf(getOperand());
  if (getDims().size() != shape.size())
    return emitOpError("expected ") << shape.size() << " dimensions";
  if (failed(emitIfError(*this, checkDims(getDims(), shape.rank()))))
    return failure();
  return expectShape(*this, *this, pick(shape, getDims()));
}

/// Checks that `part`, spread out by `start` and `stride`, lies in `whole`.
static LogicalResult verifyWindow(Operation *op, const Shape &part,
                                  const Shape &whole, ArrayRef<int64_t> start,
                                  ArrayRef<int64_t> stride) {
  if (!llvm::all_equal(
          {part.size(), whole.size(), start.size(), stride.size()}))
    return op->emitOpError("expected a start, a stride and a result size for "
                           "each dimension");
  for (int d = 0; d < part.rank(); ++d) {
    int64_t room = whole[d] - std::max<int64_t>(start[d], 0);
    if (start[d] < 0 || stride[d] < 1 || stride[d] > Shape::MaxElements ||
        room < 0 || part[d] > (room + stride[d] - 1) / stride[d])
      return op->emitOpError("cannot fit ")
             << part[d] << " elements from " << start[d] << " with stride "
             << stride[d] << " in dimension " << d << " of " << toString(whole);
  }
  return success();
}

LogicalResult SliceOp::verify() {
  return verifyWindow(*this, shapeOf(*this), shapeOf(getOperand()), getStart(),
                      getStride());
}

LogicalResult PadOp::verify() {
  if (failed(expectShape(*this, getFill(), Shape(), "fill")))
    return failure();
  return verifyWindow(*this, shapeOf(getOperand()), shapeOf(*this), getStart(),
                      getStride());
}

LogicalResult ConcatenateOp::verify() {
  return expectShape(*this, *this, inferConcatenate(getParts(), getDim()));
}

LogicalResult ReverseOp::verify() {
  if (failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return expectShape(*this, *this, shapeOf(getOperand()));
}

LogicalResult ReorderOp::verify() {
  if (failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return emitIfError(*this,
                     checkPermutation(getOrder(), shapeOf(*this)[getDim()]));
}

LogicalResult PinOp::verify() {
  if (getDim() != -1 && failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return emitIfError(*this, resolve(getAxes(), meshOf(*this)).status());
}

LogicalResult DynamicSliceOp::verify() {
  if (failed(expectDims(*this, getDim(), getOperand())))
    return failure();
  return expectShape(
      *this, *this,
      shapeOf(getOperand()).with(getDim(), shapeOf(*this)[getDim()]));
}

LogicalResult GatherOp::verify() {
  return expectShape(
      *this, *this,
      inferGather(shapeOf(getOperand()), getIndices(), getDims(), getBatch()));
}

LogicalResult ScatterOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())))
    return failure();
  return expectShape(
      *this, getUpdates(),
      inferGather(shapeOf(getOperand()), getIndices(), getDims(), getBatch()),
      "updates");
}

LogicalResult ReduceOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())) ||
      failed(expectDims(*this, getDims(), getOperand())))
    return failure();
  Shape shape = shapeOf(getOperand());
  return expectShape(*this, *this,
                     pick(shape, otherDims(shape.rank(), getDims())));
}

LogicalResult DotOp::verify() {
  if (labels().str() != getSignature())
    return emitOpError("expected a signature such as \"ik,kj->ij\"");
  if (DType wanted = accumulatorOf(dtypeOf(getLhs())); dtypeOf(*this) != wanted)
    return emitOpError("expected a result of ") << toString(wanted);
  return expectShape(*this, *this,
                     inferDot(labels(), shapeOf(getLhs()), shapeOf(getRhs())));
}

LogicalResult ArgsortOp::verify() {
  std::optional<TensorType> type = fromMLIR(getType());
  if (!type || type->shape.rank() == 0 || type->shape[-1] > INT32_MAX)
    return emitOpError("expected a last dimension of fewer than 2^31 elements");
  return success();
}

LogicalResult AxisIndexOp::verify() {
  return emitIfError(*this, resolve(getAxes(), meshOf(*this)).status());
}

static absl::StatusOr<Shape> inferCollective(Operation *op,
                                             const AxisNames &names,
                                             std::optional<int64_t> split,
                                             std::optional<int64_t> join) {
  WEFT_ASSIGN_OR_RETURN(Axes axes, resolve(names, meshOf(op)));
  Shape shape = shapeOf(op->getOperand(0));
  if (split) {
    WEFT_RETURN_IF_ERROR(checkDims(*split, shape.rank()));
    if (shape[*split] % sizeOf(axes) != 0)
      return invalidArgument("cannot split ", shape[*split], " elements ",
                             sizeOf(axes), " ways");
    shape = shape.with(*split, shape[*split] / sizeOf(axes));
  }
  if (join) {
    WEFT_RETURN_IF_ERROR(checkDims(*join, shape.rank()));
    shape = shape.with(*join, int64_t(llvm::SaturatingMultiply<uint64_t>(
                                          shape[*join], sizeOf(axes)) &
                                      INT64_MAX));
  }
  return shape;
}

LogicalResult AllGatherOp::verify() {
  return expectShape(*this, *this,
                     inferCollective(*this, getAxes(), {}, getJoin()));
}

LogicalResult AllReduceOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())))
    return failure();
  return expectShape(*this, *this, inferCollective(*this, getAxes(), {}, {}));
}

LogicalResult ReduceScatterOp::verify() {
  if (failed(expectCombiner(*this, getCombiner())))
    return failure();
  return expectShape(*this, *this,
                     inferCollective(*this, getAxes(), getSplit(), {}));
}

LogicalResult AllToAllOp::verify() {
  return expectShape(*this, *this,
                     inferCollective(*this, getAxes(), getSplit(), getJoin()));
}

LogicalResult PermuteOp::verify() {
  for (const AxisNames &axes : {getAxes(), getTarget()})
    if (failed(expectShape(*this, *this, inferCollective(*this, axes, {}, {}))))
      return failure();
  if (sortedByStride(resolveIn(*this, getAxes())) !=
      sortedByStride(resolveIn(*this, getTarget())))
    return emitOpError("expected two orders of the same axes");
  int64_t ways = sizeOf(resolveIn(*this, getAxes()));
  if (std::optional sources = getSources();
      sources && (std::ssize(*sources) != ways ||
                  llvm::any_of(*sources, [&](int64_t source) {
                    return source < 0 || source >= ways;
                  })))
    return emitOpError("expected a source below ")
           << ways << " for each position";
  return success();
}

static LogicalResult verifyKernel(Operation *op) {
  mlir::Block &body = op->getRegion(0).front();
  ValueRange roots = body.getTerminator()->getOperands();
  if (body.getArgumentTypes() != op->getOperandTypes() ||
      roots.getTypes() != op->getResultTypes() || roots.empty())
    return op->emitOpError("expected a body that takes its inputs and yields "
                           "its results, of which there is at least one");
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

LogicalResult FusedAttentionOp::verifyRegions() {
  return failure(
      failed(verifyKernel(*this)) ||
      failed(emitIfError(*this, AttentionLayout::of(*this).status())));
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

} // namespace weft::ir
