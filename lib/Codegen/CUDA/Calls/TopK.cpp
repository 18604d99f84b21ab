// A tournament. Each launch picks the best candidates of every segment of a
// row, and the next picks among those, until one segment is left.

#include "CUDA/CudaConfig.h"
#include "CUDA/Plans.h"

namespace weft::ir::gpu {

void planTopK(PlanBuilder &builder, const CallStep &call) {
  constexpr int64_t Threads = 128, MaxSegment = 1024;
  auto [dtype, shape] = call.operands[0];
  int64_t rows = shape.elements() / shape[-1],
          count = call.results[0].shape[-1];
  // A segment must shrink, however many are picked from it.
  int64_t longest = std::max(MaxSegment, 2 * count);
  LaunchSequence routine;
  std::vector<int> read = {0};
  for (int64_t candidates = shape[-1], segments = 0; segments != 1;
       candidates = segments * count) {
    int64_t segment = std::min(candidates, longest),
            lanes =
                int64_t(std::min<uint64_t>(32, llvm::PowerOf2Ceil(segment)));
    segments = llvm::divideCeilSigned(candidates, segment);
    std::vector<int> buffers = read;
    buffers.push_back(
        segments == 1
            ? 1
            : builder.addScratch({DType::I32, {rows, segments, count}}));
    routine.launches.push_back(builder.addKernel(
        CudaConfig()
            .setType("Operand", dtype)
            .set("Rows", rows)
            .set("Length", shape[-1])
            .set("Candidates", candidates)
            .set("Segment", segment)
            .set("Lanes", lanes)
            .set("Count", count)
            .set("IsFirstPass", read.size() == 1)
            .draft("TopK", buffers.size(),
                   llvm::divideCeilSigned(rows * segments * lanes, Threads),
                   Threads),
        buffers, read.size()));
    read = {0, buffers.back()};
  }
  builder.plan.routines.push_back(std::move(routine));
  builder.plan.description = "warp selections";
}

} // namespace weft::ir::gpu
