// Reduce, then scan. A long row is cut into segments. One launch finds their
// totals, which are summed in the same way, and the last sums each segment on
// from the total before it. The order of the sums is fixed.

#include "CUDA/CudaConfig.h"
#include "CUDA/Plans.h"

namespace weft::ir::gpu {

static void addLaunches(PlanBuilder &builder, int from, int to, DType dtype,
                        int64_t rows, int64_t length, bool isReversed) {
  constexpr int64_t Threads = 128, LongRow = 4096, SegmentOfLongRow = 1024;
  int64_t lanes = int64_t(std::min<uint64_t>(32, llvm::PowerOf2Ceil(length))),
          segment = length > LongRow ? SegmentOfLongRow : length,
          segments = llvm::divideCeilSigned(length, segment);
  auto launch = [&](const std::vector<int> &buffers, bool onlyTotals) {
    builder.plan.routines[0].launches.push_back(builder.addKernel(
        CudaConfig()
            .setType("Number", dtype)
            .set("Rows", rows)
            .set("Length", length)
            .set("Segment", segment)
            .set("Lanes", lanes)
            .set("IsReversed", isReversed)
            .set("OnlyTotals", onlyTotals)
            .draft("PrefixSum", buffers.size(),
                   llvm::divideCeilSigned(rows * segments * lanes, Threads),
                   Threads),
        buffers, buffers.size() - 1));
  };
  if (segments == 1)
    return launch({from, to}, false);
  int totals = builder.addScratch({dtype, {rows, segments}}),
      offsets = builder.addScratch({dtype, {rows, segments}});
  launch({from, totals}, true);
  addLaunches(builder, totals, offsets, dtype, rows, segments, false);
  launch({from, offsets, to}, false);
}

void planPrefixSum(PlanBuilder &builder, const CallStep &call) {
  auto [dtype, shape] = call.operands[0];
  // Signed integers wrap as unsigned ones do.
  if (!isFloat(dtype))
    dtype = byteWidth(dtype) == 4 ? DType::U32 : DType::U64;
  builder.plan.routines.emplace_back();
  addLaunches(builder, 0, 1, dtype, shape.elements() / shape[-1], shape[-1],
              call.option("reverse") == 1);
  builder.plan.description = "warp scans";
}

} // namespace weft::ir::gpu
