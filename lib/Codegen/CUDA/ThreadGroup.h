// The threads that work on one unit of a generated kernel.

#ifndef WEFT_CODEGEN_CUDA_THREADGROUP_H
#define WEFT_CODEGEN_CUDA_THREADGROUP_H

#include "weft/Dialect/Scalars.h"

namespace weft::ir::gpu {

/// A thread group is `width` neighbouring lanes in each of `warps` neighbouring
/// warps. With width 8 and 2 warps, a block of 128 threads holds eight thread
/// groups:
///
///   warp 0   00000000 11111111 22222222 33333333
///   warp 1   00000000 11111111 22222222 33333333
///   warp 2   44444444 55555555 66666666 77777777
///   warp 3   44444444 55555555 66666666 77777777
///
/// So a row takes wide thread groups, and columns take narrow ones: either way,
/// neighbouring lanes read neighbouring memory. All sizes are powers of two.
struct ThreadGroupShape {
  int64_t width = 1, warps = 1;
  int64_t threadsPerBlock = warps > 1 ? 32 * warps : 128;

  int64_t size() const { return width * warps; }
  int64_t groupsPerBlock() const { return threadsPerBlock / size(); }
};

/// Every thread of a block must reach what `sync` and the combines build.
class ThreadGroup {
public:
  /// `block` is the block's number among those of the fusion, as an i64.
  ThreadGroup(ScalarBuilder &b, ThreadGroupShape shape, Value block);

  /// Makes what members have stored visible to the others.
  void sync();
  /// Combines the members' scalars or vectors, in a fixed order.
  Value combine(Value value, Combiner combiner, DType dtype);
  /// Combines the values of the same member of all the block's thread groups,
  /// in a fixed order. Only the first thread group runs what `use` builds.
  void combineGroups(Value value, Combiner combiner, DType dtype,
                     llvm::function_ref<void(Value)> use);

  /// Words of shared memory, in which the i-th word of a value is at
  /// `first + position + i * stride`.
  struct Array {
    int64_t first = 0, stride = 0;
  };
  void put(Array array, Value position, Value value);
  Value get(Array array, Value position, Type type);

  const ThreadGroupShape shape;
  /// As i64s: the thread group's number among the fusion's and in its block,
  /// and the thread's in the thread group.
  Value number, numberInBlock, member;
  /// What has been used so far.
  int sharedBytes = 0;

private:
  /// Combines the lanes whose numbers differ in the bits from `low` up to
  /// `high`.
  Value combineLanes(Value value, int64_t low, int64_t high, Combiner combiner,
                     DType dtype);
  /// Combines what `count` threads, `step` apart from `first` on, have put.
  Value combinePut(Type type, Value first, int64_t step, int64_t count,
                   Combiner combiner, DType dtype);
  Value address(Array array, Value position, int64_t word);
  /// Has a place for each thread.
  Array exchange() const { return {0, shape.threadsPerBlock}; }

  ScalarBuilder &b;
  Value thread;
};

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_CUDA_THREADGROUP_H
