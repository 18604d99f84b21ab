#include "weft/Planning/Prediction.h"

#include "weft/Executable/Summary.h"

#include <algorithm>
#include <cmath>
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

/// Scratch is left out, and so is a product that an epilogue takes from
/// registers.
static double bytesOf(const Executable &executable, const Step &step) {
  double bytes = 0;
  for (const BufferRef &operand : step.operands)
    bytes += double(operand.bytes);
  for (size_t i = 0; i < step.results.size(); ++i) {
    bool isStored =
        step.plan >= 0
            ? std::ranges::count(executable.gpu.plans[step.plan].answers,
                                 int(step.operands.size() + i)) > 0
            : i > 0 || step.results.size() == 1 ||
                  !std::holds_alternative<MatmulStep>(step.work);
    bytes += isStored ? double(step.results[i].bytes) : 0;
  }
  return bytes;
}

/// Adds the step's matmul operations to `flops`.
static double computeSeconds(const Executable &executable, const Step &step,
                             const Chip &chip, double &flops) {
  if (step.results.empty())
    return 0;
  auto rateFor = [&](DType dtype) {
    return byteWidth(dtype) == 2 ? chip.flops : chip.f32Flops;
  };
  double arithmetic = 0, bytes = bytesOf(executable, step);
  if (const auto *matmul = std::get_if<MatmulStep>(&step.work)) {
    flops = 2 *
            double(Shape(matmul->batch).elements() * matmul->m * matmul->n) *
            double(matmul->k);
    // Tensor cores take TF32 at half their 16-bit rate.
    double rate =
        matmul->allowsTf32 ? chip.flops / 2 : rateFor(matmul->operandType);
    arithmetic = flops / (rate * chip.matmulEfficiency);
  } else if (const auto *attention = std::get_if<AttentionStep>(&step.work)) {
    flops = flopsOf(*attention);
    arithmetic = flops / (rateFor(attention->dtype) * chip.attentionEfficiency);
  }
  return chip.kernelSeconds +
         std::max(arithmetic,
                  bytes / (chip.memoryBandwidth * chip.memoryEfficiency));
}

static std::optional<Traffic> trafficOf(const Executable &executable,
                                        const Step &step) {
  using Kind = CollectiveStep::Kind;
  using enum Traffic::Pattern;
  auto bytes = double(bytesSent(step));
  if (const auto *work = std::get_if<CollectiveStep>(&step.work))
    return Traffic{work->kind == Kind::Permute    ? Permute
                   : work->kind == Kind::AllToAll ? AllToAll
                                                  : Ring,
                   work->axes, bytes};
  if (std::holds_alternative<SendStep>(step.work))
    return Traffic{Permute, executable.pipeline.axis, bytes};
  return std::nullopt;
}

static std::vector<Traffic> trafficOfRun(const Executable &executable,
                                         const std::vector<double> &counts) {
  std::vector<Traffic> all;
  for (size_t i = 0; i < counts.size(); ++i) {
    std::optional<Traffic> found = trafficOf(executable, executable.steps[i]);
    if (!found)
      continue;
    const Traffic &traffic = *found;
    auto same = std::ranges::find_if(all, [&](const Traffic &other) {
      return other.pattern == traffic.pattern && other.axes == traffic.axes;
    });
    (same == all.end()
         ? all.emplace_back(Traffic{traffic.pattern, traffic.axes})
         : *same)
        .bytes += traffic.bytes * counts[i];
  }
  return all;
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

namespace {
/// The costs of all the runs of some steps.
struct Costs {
  double seconds = 0, compute = 0, collectives = 0, flops = 0;
};
} // namespace

/// Also fills in the steps' own times.
static Costs costsOf(const Executable &executable, const ScheduleTask &task,
                     const std::vector<double> &counts, Prediction &result) {
  const Chip &chip = result.topology.chip;
  Costs costs;
  // Each stretch of steps that run equally often is played once.
  double now = 0, linksFree = 0;
  std::deque<std::pair<const Step *, double>> underWay;
  for (int64_t i = task.first, end = i + task.length; i < end; ++i) {
    const Step &step = executable.steps[i];
    double &seconds = result.stepSeconds[i], flops = 0;
    if (std::optional traffic = trafficOf(executable, step)) {
      seconds = chip.collectiveSeconds + result.wiring.seconds(*traffic);
      linksFree = std::max(linksFree, now) + seconds;
      underWay.emplace_back(&step, linksFree);
      costs.collectives += seconds * counts[i];
    } else if (!std::holds_alternative<ReceiveStep>(step.work)) {
      for (auto [other, done] : underWay)
        if (shareMemory(step.operands, other->results) ||
            shareMemory(step.results, other->results) ||
            shareMemory(step.results, other->operands))
          now = std::max(now, done);
      seconds = computeSeconds(executable, step, chip, flops);
      now += seconds;
      costs.compute += seconds * counts[i];
      costs.flops += flops * counts[i];
    }
    if (i + 1 == end || counts[i + 1] != counts[i]) {
      costs.seconds += std::max(now, linksFree) * counts[i];
      now = linksFree = 0;
      underWay.clear();
    }
    while (!underWay.empty() && underWay.front().second <= now)
      underWay.pop_front();
  }
  return costs;
}

static Prediction predictWith(const Executable &executable,
                              const Topology &topology,
                              const DeviceAssignment &assignment,
                              const std::vector<double> &counts) {
  Prediction result{topology, assignment};
  result.stepSeconds.resize(counts.size());
  // By a task's first step.
  std::map<int64_t, double> durations;
  for (const Stage &stage : executable.stages) {
    double compute = 0, collectives = 0;
    for (const ScheduleTask &task : stage.turns) {
      if (durations.contains(task.first))
        continue;
      Costs costs = costsOf(executable, task, counts, result);
      durations[task.first] = costs.seconds / counts[task.first];
      compute += costs.compute;
      collectives += costs.collectives;
      result.flops += costs.flops / double(executable.stages.size());
    }
    if (compute >= result.computeSeconds) {
      result.computeSeconds = compute;
      result.collectiveSeconds = collectives;
    }
  }
  result.schedule = play(executable, [&](const ScheduleTask &task) {
                      return durations.at(task.first);
                    }).value_or(std::vector<Event>());
  for (const Event &event : result.schedule)
    result.seconds = std::max(result.seconds, event.end);
  return result;
}

/// The order of the axes under which the traffic takes the least time.
static Axes bestOrder(const Topology &topology, Axes axes,
                      const std::vector<Traffic> &traffic) {
  constexpr size_t MaxAxes = 6;
  Axes best = axes;
  double least = INFINITY;
  do {
    DeviceAssignment assignment = DeviceAssignment::inOrder(topology, axes);
    double seconds = 0;
    for (const Traffic &flow : traffic)
      seconds += assignment.seconds(flow);
    if (seconds < least)
      std::tie(best, least) = std::pair(axes, seconds);
  } while (axes.size() <= MaxAxes &&
           std::ranges::next_permutation(axes, {}, &Axis::meshAxis).found);
  return best;
}

Prediction predict(const Executable &executable, const Topology &topology) {
  const Mesh &mesh = executable.mesh;
  std::vector<double> counts = runCounts(executable);
  std::vector<Traffic> traffic = trafficOfRun(executable, counts);
  if (topology.hasTorus())
    return predictWith(executable, topology,
                       DeviceAssignment::choose(topology, mesh, traffic),
                       counts);

  Axes axes = allAxes(mesh), order = bestOrder(topology, axes, traffic);
  Prediction result = predictWith(
      executable, topology, DeviceAssignment::inOrder(topology, axes), counts);
  if (order == axes)
    return result;
  double seconds =
      predictWith(executable, topology,
                  DeviceAssignment::inOrder(topology, order), counts)
          .seconds;
  if (seconds <= 0.95 * result.seconds) {
    std::vector<Mesh::Dimension> dimensions;
    for (const Axis &axis : order)
      dimensions.push_back(mesh.axes()[axis.meshAxis]);
    result.fasterMesh = Mesh(std::move(dimensions));
    result.fasterSeconds = seconds;
  }
  return result;
}

} // namespace weft
