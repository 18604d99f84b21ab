// A merge sort: one launch for each doubling of the sorted runs.

#include "CUDA/CudaConfig.h"
#include "CUDA/Plans.h"

namespace weft::ir::gpu {

void planArgsort(PlanBuilder &builder, const CallStep &call) {
  constexpr int64_t Threads = 128;
  auto [dtype, shape] = call.operands[0];
  int passes = std::max<int>(1, int(llvm::Log2_64_Ceil(shape[-1])));
  int from = builder.addScratch({DType::I32, shape}), to = 1;
  if (passes % 2 == 0)
    std::swap(from, to);
  GpuLaunch launch = builder.addKernel(
      CudaConfig()
          .setType("Operand", dtype)
          .set("Elements", shape.elements())
          .set("Length", shape[-1])
          .set("IsDescending", call.option("descending") == 1)
          .draft("Merge", 3, llvm::divideCeilSigned(shape.elements(), Threads),
                 Threads),
      {0, from, to}, 2);

  LaunchSequence &routine = builder.plan.routines.emplace_back();
  for (int pass = 0; pass < passes; ++pass) {
    launch.numbers = {int64_t(1) << pass};
    routine.launches.push_back(launch);
    std::swap(launch.buffers[1], launch.buffers[2]);
  }
  builder.plan.description = absl::StrCat(passes, " merges");
}

} // namespace weft::ir::gpu
