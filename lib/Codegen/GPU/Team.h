// The threads that work on one unit of a generated kernel.

#ifndef WEFT_CODEGEN_GPU_TEAM_H
#define WEFT_CODEGEN_GPU_TEAM_H

#include "weft/Dialect/Scalars.h"

namespace weft::ir::gpu {

/// A team is `width` neighbouring lanes in each of `warps` warps. With
/// width 8 and 2 warps, a block of 64 threads holds four teams:
///
///   warp 0   00000000 11111111 22222222 33333333
///   warp 1   00000000 11111111 22222222 33333333
///
/// So a row takes wide teams, and columns take narrow ones: either way,
/// neighbouring lanes read neighbouring memory. Both are powers of two.
struct TeamShape {
  int64_t width = 1, warps = 1;

  int64_t size() const { return width * warps; }
  int64_t threadsPerBlock() const { return warps > 1 ? 32 * warps : 128; }
  int64_t teamsPerBlock() const { return threadsPerBlock() / size(); }
};

/// Every thread of a block must reach what `sync` and `combine` build.
class Team {
public:
  Team(ScalarBuilder &b, TeamShape shape);

  /// Makes what members have stored visible to the others.
  void sync();
  /// Combines the members' scalars or vectors, in a fixed order.
  Value combine(Value value, Combiner combiner, DType dtype);

  const TeamShape shape;
  /// As i64s: the team's number in the grid, and the thread's in the team.
  Value number, member;
  /// What `combine` has used.
  int sharedBytes = 0;

private:
  Value slot(int64_t word, Value owner);

  ScalarBuilder &b;
  Value thread;
};

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_GPU_TEAM_H
