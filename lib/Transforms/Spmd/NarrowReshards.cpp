#include "NarrowReshards.h"

#include "ProgramPass.h"

#include "weft/Dialect/Builder.h"

namespace weft::ir {

static bool onlyMoves(Operation *op) {
  return llvm::isa_and_present<ReshardOp, ReshapeOp, TransposeOp>(op) &&
         shardingOf(op->getOperand(0)).partial.empty();
}

/// Whether the op takes elements from other devices, rather than a slice.
static bool communicates(Operation *op) {
  return isa<ReshardOp>(op) &&
         !std::ranges::equal(shardingOf(op->getOperand(0)).dims,
                             shardingOf(op->getResult(0)).dims, isPrefix);
}

static bool isNarrower(DType dtype, DType other) {
  return isFloat(dtype) && isFloat(other) &&
         byteWidth(dtype) < byteWidth(other);
}

/// An annotation can split a dimension of size 1, but no op runs on that.
static bool canConvert(Value value) {
  return llvm::all_of_zip(
      shapeOf(value), shardingOf(value).dims,
      [](int64_t size, const Axes &axes) { return size != 1 || axes.empty(); });
}

static Value convert(Value value, DType dtype, Operation *before) {
  Value result = Builder(before)(value).to(dtype);
  setShardings(result.getDefiningOp(), shardingOf(value));
  return result;
}

static void setDType(Value value, DType dtype) {
  value.setType(toMLIR(value.getContext(), {dtype, shapeOf(value)}));
}

/// The narrower dtype that all of the value's users round it to, if there is
/// one.
static std::optional<DType> roundedTo(Value value) {
  std::optional<DType> dtype;
  for (Operation *user : value.getUsers()) {
    if (!isa<ConvertOp>(user) ||
        shardingOf(user->getResult(0)) != shardingOf(value) ||
        dtype.value_or(dtypeOf(user->getResult(0))) !=
            dtypeOf(user->getResult(0)))
      return std::nullopt;
    dtype = dtypeOf(user->getResult(0));
  }
  return dtype && isNarrower(*dtype, dtypeOf(value)) ? dtype : std::nullopt;
}

static void roundFirst(Operation *op) {
  Operation *source = op;
  while (onlyMoves(source) && !communicates(source))
    source = source->getOperand(0).getDefiningOp();
  Value result = op->getResult(0);
  std::optional<DType> dtype = roundedTo(result);
  if (!dtype || !onlyMoves(source) || !canConvert(op->getOperand(0)))
    return;
  op->setOperand(0, convert(op->getOperand(0), *dtype, op));
  setDType(result, *dtype);
  for (Operation *user : llvm::to_vector(result.getUsers())) {
    user->replaceAllUsesWith(op);
    user->erase();
  }
}

static void widenLast(Operation *op) {
  auto widening = op->getOperand(0).getDefiningOp<ConvertOp>();
  Value result = op->getResult(0);
  DType wide = dtypeOf(result);
  if (!widening || !communicates(op) || !canConvert(result) ||
      !isNarrower(dtypeOf(widening.getOperand()), wide))
    return;
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  op->setOperand(0, widening.getOperand());
  setDType(result, dtypeOf(widening.getOperand()));
  Value widened = convert(result, wide, op->getNextNode());
  for (mlir::OpOperand *use : uses)
    use->set(widened);
}

void narrowReshards(FuncOp function) {
  auto moves = llvm::filter_to_vector(allOps<Operation *>(function), onlyMoves);
  llvm::for_each(llvm::reverse(moves), roundFirst);
  llvm::for_each(moves, widenLast);
}

} // namespace weft::ir
