// What the ways to generate a fusion's code for a GPU have in common.

#ifndef WEFT_CODEGEN_CUDA_FRAME_H
#define WEFT_CODEGEN_CUDA_FRAME_H

#include "ElementEmitter.h"
#include "ThreadGroup.h"

namespace weft::ir {
class RowPlan;
} // namespace weft::ir

namespace weft::ir::gpu {

/// The place of one fusion in a kernel, which may hold others.
struct Frame {
  /// The pointers and their alignments are those of its operands and results.
  Frame(ScalarBuilder &b, FusionOp fusion, ValueRange pointers,
        ArrayRef<int64_t> alignments, Value block);

  Value constant(int64_t value) { return integer(b, b.getI64Type(), value); }
  Value isBelow(Value number, int64_t limit);
  void when(Value condition, llvm::function_ref<void()> body);
  ElementEmitter elements(int64_t lanes = 1) {
    return {b, state, {lanes, lanes}};
  }
  /// The index of the element with this row-major position.
  ElementBuilder::Index indexOf(Value position, const Shape &shape);

  int64_t maxWarps() const { return threads > 0 ? threads / 32 : 16; }
  /// Sets the block's size, unless that is fixed.
  ThreadGroup &formTeams(ThreadGroupShape shape);
  /// Also asks for enough blocks to have `count` thread groups.
  ThreadGroup &formTeams(ThreadGroupShape shape, int64_t count);

  ScalarBuilder &b;
  FusionOp fusion;
  KernelState state;
  DenseMap<Value, Value> outputs;
  /// As an i64: the block's number among the fusion's.
  Value block;
  /// The most neighbouring elements that a thread should hold: 16 bytes.
  int64_t maxLanes = 1;
  bool allowsAtomics = false;
  /// In a block; 0 leaves that to the emitter.
  int64_t threads = 0;

  /// The emitter sets these.
  std::optional<ThreadGroup> threadGroup;
  int64_t blocks = 0;
  /// Why the code is slow, if it is.
  std::string obstacle;
};

/// Holds each row in registers.
void emitRows(Frame &frame, const RowPlan &plan);
/// Passes transposed operands through shared memory. Does nothing, and returns
/// false, unless the fusion is elementwise in such operands.
bool emitTiles(Frame &frame);
/// Serves every fusion.
void emitLoops(Frame &frame);

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_CUDA_FRAME_H
