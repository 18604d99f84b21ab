#include "Frame.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir::gpu {

Frame::Frame(ScalarBuilder &b, FusionOp fusion, ValueRange pointers,
             ArrayRef<int64_t> alignments, Value block)
    : b(b), fusion(fusion), block(block) {
  state.hasMaskedLoads = false;
  Values values(ValueRange(fusion.getBody()->getArguments()));
  llvm::append_range(values, yieldsOf(*fusion.getBody()));
  int64_t largest = 0;
  for (Value value : values)
    largest = std::max(largest, shapeOf(value).elements());
  for (auto [i, value, pointer, alignment] :
       llvm::enumerate(values, pointers, alignments)) {
    (i < fusion->getNumOperands() ? state.pointers : outputs)[value] = pointer;
    if (i < fusion->getNumOperands())
      state.inputs.insert(pointer);
    state.alignments[pointer] = alignment;
    if (shapeOf(value).elements() == largest)
      maxLanes =
          std::clamp<int64_t>(16 / byteWidth(dtypeOf(value)), maxLanes, 8);
  }
}

Value Frame::isBelow(Value number, int64_t limit) {
  return mlir::arith::CmpIOp::create(b, mlir::arith::CmpIPredicate::ult, number,
                                     constant(limit));
}

void Frame::when(Value condition, llvm::function_ref<void()> body) {
  auto op = mlir::scf::IfOp::create(b, condition, /*withElseRegion=*/false);
  mlir::OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToStart(op.thenBlock());
  body();
}

ElementBuilder::Index Frame::indexOf(Value position, const Shape &shape) {
  ElementBuilder::Index index = delinearize(state.symbolFor(position), shape);
  for (auto [part, size] : llvm::zip(index, shape))
    part = size == 1 ? b.getAffineConstantExpr(0)
                     : state.symbolFor(elements().evaluate(part));
  return index;
}

ThreadGroup &Frame::formTeams(ThreadGroupShape shape) {
  if (threads == 0)
    threads = shape.threadsPerBlock;
  return threadGroup.emplace(
      b, ThreadGroupShape{shape.width, shape.warps, threads}, block);
}

ThreadGroup &Frame::formTeams(ThreadGroupShape shape, int64_t count) {
  ThreadGroup &formed = formTeams(shape);
  blocks = llvm::divideCeilSigned(count, formed.shape.groupsPerBlock());
  return formed;
}

} // namespace weft::ir::gpu
