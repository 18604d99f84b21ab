#include "weft/Executable/Prediction.h"

#include "weft/Executable/Summary.h"

#include <algorithm>
#include <deque>

namespace weft {

static double flopsOf(const AttentionStep &step) {
  auto keys = double(step.keys);
  if (step.window > 0)
    keys = std::min(keys, double(step.window) * (step.causal ? 1 : 2));
  // In a ring, some device always has a block that hides nothing.
  if (step.causal && !step.offsets)
    keys *= 1 - keys / double(std::max(step.keys, step.queries)) / 2;
  // Two products forward. The gradient's two kernels take seven.
  return (step.gradient ? 14 : 4) *
         double(step.batch * step.heads * step.queries) * keys *
         double(step.headSize);
}

/// Adds the step's matmul operations to `flops`.
static double computeSeconds(const Step &step, const Chip &chip,
                             double &flops) {
  if (step.results.empty())
    return 0;
  auto rateFor = [&](DType dtype) {
    return byteWidth(dtype) == 2 ? chip.flops : chip.f32Flops;
  };
  double arithmetic = 0, bytes = 0;
  for (const auto *buffers : {&step.operands, &step.results})
    for (const BufferRef &buffer : *buffers)
      bytes += double(buffer.bytes);
  if (const auto *matmul = std::get_if<MatmulStep>(&step.work)) {
    flops = 2 *
            double(Shape(matmul->batch).elements() * matmul->m * matmul->n) *
            double(matmul->k);
    arithmetic = flops / (rateFor(matmul->operandType) * chip.matmulEfficiency);
    // An epilogue takes the product from registers.
    bytes -= step.results.size() > 1 ? double(step.results[0].bytes) : 0;
  } else if (const auto *attention = std::get_if<AttentionStep>(&step.work)) {
    flops = flopsOf(*attention);
    arithmetic = flops / (rateFor(attention->dtype) * chip.attentionEfficiency);
  }
  return chip.kernelSeconds +
         std::max(arithmetic,
                  bytes / (chip.memoryBandwidth * chip.memoryEfficiency));
}

static Traffic trafficOf(const CollectiveStep &step) {
  using Kind = CollectiveStep::Kind;
  using enum Traffic::Pattern;
  return {step.kind == Kind::Permute    ? Permute
          : step.kind == Kind::AllToAll ? AllToAll
                                        : Ring,
          step.axes, double(bytesSent(step))};
}

static Wiring chooseWiring(const Executable &executable,
                           const Topology &topology,
                           const std::vector<double> &counts) {
  std::vector<Traffic> all;
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto *collective =
        std::get_if<CollectiveStep>(&executable.steps[i].work);
    if (!collective)
      continue;
    Traffic traffic = trafficOf(*collective);
    auto same = std::ranges::find_if(all, [&](const Traffic &other) {
      return other.pattern == traffic.pattern && other.axes == traffic.axes;
    });
    (same == all.end()
         ? all.emplace_back(Traffic{traffic.pattern, traffic.axes})
         : *same)
        .bytes += traffic.bytes * counts[i];
  }
  return Wiring::choose(topology, executable.mesh, all);
}

static bool shareMemory(const std::vector<BufferRef> &some,
                        const std::vector<BufferRef> &others) {
  return std::ranges::find_first_of(
             some, others, [](const BufferRef &a, const BufferRef &b) {
               return a.space == b.space &&
                      (a.space == BufferRef::Space::Arena
                           ? a.position < b.position + b.bytes &&
                                 b.position < a.position + a.bytes
                           : a.position == b.position);
             }) != some.end();
}

Prediction predict(const Executable &executable, const Topology &topology) {
  std::vector<double> counts = runCounts(executable);
  Prediction result{topology, chooseWiring(executable, topology, counts)};
  // Each stretch of steps that run equally often is played once.
  double now = 0, linksFree = 0;
  std::deque<std::pair<const Step *, double>> underWay;
  for (size_t i = 0; i < counts.size(); ++i) {
    const Step &step = executable.steps[i];
    double seconds = 0, flops = 0;
    if (const auto *collective = std::get_if<CollectiveStep>(&step.work)) {
      seconds = topology.chip.collectiveSeconds +
                result.wiring.seconds(trafficOf(*collective));
      linksFree = std::max(linksFree, now) + seconds;
      underWay.emplace_back(&step, linksFree);
      result.collectiveSeconds += seconds * counts[i];
    } else {
      for (auto [other, end] : underWay)
        if (shareMemory(step.operands, other->results) ||
            shareMemory(step.results, other->results) ||
            shareMemory(step.results, other->operands))
          now = std::max(now, end);
      seconds = computeSeconds(step, topology.chip, flops);
      now += seconds;
      result.computeSeconds += seconds * counts[i];
      result.flops += flops * counts[i];
    }
    result.stepSeconds.push_back(seconds);
    if (i + 1 == counts.size() || counts[i + 1] != counts[i]) {
      result.seconds += std::max(now, linksFree) * counts[i];
      now = linksFree = 0;
      underWay.clear();
    }
    while (!underWay.empty() && underWay.front().second <= now)
      underWay.pop_front();
  }
  return result;
}

} // namespace weft
