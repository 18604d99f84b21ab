#include "weft/Hardware/CostModel.h"

#include "weft/Sharding/HaloPlan.h"

#include <algorithm>

namespace weft {

double flopsOf(const AttentionSizes &attention) {
  auto keys = double(attention.keys);
  if (attention.window > 0)
    keys =
        std::min(keys, double(attention.window) * (attention.isCausal ? 1 : 2));
  if (attention.isCausal && !attention.isInRing && keys > 0)
    keys *= 1 - keys / double(std::max(attention.keys, attention.queries)) / 2;
  // The forward pass has two products. The gradient's two kernels take seven.
  return (attention.isGradient ? 14 : 4) * double(attention.heads) *
         double(attention.queries) * keys * double(attention.headSize);
}

static double rateOf(const Work &work, const Chip &chip) {
  // Tensor cores take TF32 at half their 16-bit rate.
  // fp8 is taken to run at that rate, which every chip can.
  double peak = work.allowsTf32 ? chip.flops / 2
                : byteWidth(work.dtype) == 2 || isFloat8(work.dtype)
                    ? chip.flops
                    : chip.f32Flops;
  return peak * (work.kind == Work::Kind::Attention ? chip.attentionEfficiency
                                                    : chip.matmulEfficiency);
}

double secondsOf(const Work &work, const Chip &chip) {
  if (work.bytes == 0)
    return 0;
  double arithmetic = work.flops / rateOf(work, chip);
  if (chip.instructionRate > 0)
    arithmetic += work.instructions / chip.instructionRate;
  return chip.kernelSeconds +
         std::max(arithmetic,
                  work.bytes / (chip.memoryBandwidth * chip.memoryEfficiency));
}

int64_t bytesSent(CollectiveKind kind, int64_t devices, int64_t bytes,
                  const std::vector<int64_t> &sources) {
  switch (kind) {
  case CollectiveKind::AllGather:
    return bytes * (devices - 1);
  case CollectiveKind::ReduceScatter:
  case CollectiveKind::AllToAll:
    return bytes - bytes / devices;
  case CollectiveKind::AllReduce:
    return 2 * (bytes - bytes / devices);
  case CollectiveKind::Permute:
    break;
  }
  return sources.empty() ? bytes : bytes * fanOut(sources);
}

Traffic::Pattern patternOf(CollectiveKind kind) {
  return kind == CollectiveKind::Permute    ? Traffic::Pattern::Permute
         : kind == CollectiveKind::AllToAll ? Traffic::Pattern::AllToAll
                                            : Traffic::Pattern::Ring;
}

double secondsOf(const Traffic &traffic, const DeviceAssignment &assignment,
                 const Chip &chip) {
  return chip.collectiveSeconds + assignment.seconds(traffic);
}

} // namespace weft
