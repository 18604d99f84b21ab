#include "weft/Planning/Prediction.h"

#include "weft/Executable/InFlight.h"
#include "weft/Executable/Summary.h"

#include <algorithm>
#include <cmath>

namespace weft {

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

Work workOf(const Executable &executable, const Step &step) {
  if (step.results.empty())
    return {};
  double bytes = bytesOf(executable, step);
  if (const auto *matmul = std::get_if<MatmulStep>(&step.work))
    return {
        Work::Kind::Matmul,
        matmul->operandType,
        matmul->allowsTf32,
        2 * double(Shape(matmul->batch).elements() * matmul->m * matmul->n) *
            double(matmul->k),
        bytes,
        step.instructions};
  if (const auto *attention = std::get_if<AttentionStep>(&step.work))
    return {Work::Kind::Attention, attention->dtype, false,
            flopsOf({.heads = attention->batch * attention->heads,
                     .queries = attention->queries,
                     .keys = attention->keys,
                     .headSize = attention->headSize,
                     .window = attention->window,
                     .isCausal = attention->causal,
                     .isInRing = attention->offsets,
                     .isGradient = attention->gradient}),
            bytes};
  if (const auto *call = std::get_if<CallStep>(&step.work))
    return call->work;
  return {.bytes = bytes, .instructions = step.instructions};
}

static std::optional<Traffic> trafficOf(const Executable &executable,
                                        const Step &step) {
  auto bytes = double(bytesSent(step));
  if (const auto *work = std::get_if<CollectiveStep>(&step.work))
    return Traffic{patternOf(work->kind), work->axes, bytes};
  if (std::holds_alternative<SendStep>(step.work))
    return Traffic{Traffic::Pattern::Permute, executable.pipeline.axis, bytes};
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

/// A prediction has no addresses, so each space gets a quarter of all, and each
/// port one byte of its space.
static MemoryRange rangeOf(const BufferRef &buffer) {
  uint64_t begin = (uint64_t(buffer.space) << 62) + buffer.position;
  return {begin,
          begin + (buffer.space == BufferRef::Space::Arena ? buffer.bytes : 1)};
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
  InFlight<double> inFlight;
  auto waitFor = [&](std::optional<double> time) {
    now = std::max(now, time.value_or(now));
  };
  for (int64_t i = task.first, end = i + task.length; i < end; ++i) {
    const Step &step = executable.steps[i];
    double &seconds = result.stepSeconds[i];
    if (std::optional traffic = trafficOf(executable, step)) {
      seconds = secondsOf(*traffic, result.wiring, chip);
      linksFree = std::max(linksFree, now) + seconds;
      waitFor(inFlight.start(Accesses::of(step, rangeOf), linksFree));
      costs.collectives += seconds * counts[i];
    } else if (!std::holds_alternative<ReceiveStep>(step.work)) {
      if (!inFlight.empty())
        waitFor(inFlight.endBefore(Accesses::of(step, rangeOf)));
      Work work = workOf(executable, step);
      now += seconds = secondsOf(work, chip);
      costs.compute += seconds * counts[i];
      costs.flops += work.flops * counts[i];
    }
    if (i + 1 == end || counts[i + 1] != counts[i]) {
      waitFor(inFlight.endAll());
      costs.seconds += now * counts[i];
      now = linksFree = 0;
    }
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
