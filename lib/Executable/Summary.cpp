#include "weft/Executable/Summary.h"

#include "weft/Sharding/Window.h"
#include "weft/Support/Overloaded.h"

#include "absl/strings/str_cat.h"

#include <array>
#include <map>

namespace weft {

std::string toString(CollectiveStep::Kind kind) {
  constexpr std::array Names = {"all-gather", "reduce-scatter", "all-reduce",
                                "all-to-all", "permute"};
  return Names[size_t(kind)];
}

int64_t bytesSent(const CollectiveStep &step) {
  int64_t bytes = step.operand.bytes(), devices = sizeOf(step.axes);
  switch (step.kind) {
  case CollectiveStep::Kind::AllGather:
    return bytes * (devices - 1);
  case CollectiveStep::Kind::ReduceScatter:
  case CollectiveStep::Kind::AllToAll:
    return bytes - bytes / devices;
  case CollectiveStep::Kind::AllReduce:
    return 2 * (bytes - bytes / devices);
  case CollectiveStep::Kind::Permute:
    break;
  }
  return step.sources.empty() ? bytes : bytes * fanOut(step.sources);
}

/// Fills `counts` for steps that are reached `count` times, and returns what
/// they send.
static double countRuns(absl::Span<const Step> steps, absl::Span<double> counts,
                        double count) {
  double sent = 0;
  for (size_t i = 0; i < steps.size();) {
    counts[i] = count;
    const Step &step = steps[i++];
    auto nested = [&](int64_t length, double times) {
      size_t first = std::exchange(i, i + length);
      return countRuns(steps.subspan(first, length),
                       counts.subspan(first, length), times);
    };
    if (const auto *collective = std::get_if<CollectiveStep>(&step.work))
      sent += count * double(bytesSent(*collective));
    if (const auto *loop = std::get_if<LoopStep>(&step.work))
      sent += nested(loop->length,
                     count * double(step.operands.empty() ? loop->rounds : 1));
    if (const auto *branch = std::get_if<BranchStep>(&step.work)) {
      std::pair<double, int64_t> most;
      size_t first = i, chosen = i;
      for (int64_t length : branch->lengths)
        if (std::pair cost(nested(length, count), length); cost > most) {
          most = cost;
          chosen = i - length;
        }
      std::fill(counts.begin() + first, counts.begin() + chosen, 0);
      std::fill(counts.begin() + chosen + most.second, counts.begin() + i, 0);
      sent += most.first;
    }
  }
  return sent;
}

std::vector<double> runCounts(const Executable &executable) {
  std::vector<double> counts(executable.steps.size());
  countRuns(executable.steps, absl::MakeSpan(counts), 1);
  return counts;
}

Summary summarize(const Executable &executable) {
  Summary summary;
  summary.arenaBytes = executable.arenaBytes;
  summary.activationBytes = executable.activationBytes;
  summary.peakBytes =
      executable.arenaBytes +
      (executable.target == Target::Cpu ? 0 : std::ssize(executable.constants));
  for (const auto *ports : {&executable.inputs, &executable.outputs})
    for (const Port &port : *ports)
      summary.peakBytes += port.localBytes();
  for (Alias alias : executable.aliases)
    summary.peakBytes -= executable.outputs[alias.output].localBytes();
  std::vector<double> counts(executable.steps.size());
  summary.bytesSent =
      saturate(countRuns(executable.steps, absl::MakeSpan(counts), 1));
  return summary;
}

std::vector<std::string> largestTemporaries(const Executable &executable) {
  std::multimap<int64_t, const Step *, std::greater<>> bySize;
  for (const Step &step : executable.steps)
    for (const BufferRef &result : step.results)
      if (result.space == BufferRef::Space::Arena)
        bySize.emplace(result.bytes, &step);
  std::vector<std::string> lines;
  for (auto entry = bySize.begin(); entry != bySize.end() && lines.size() < 3;
       ++entry)
    lines.push_back(absl::StrCat(formatBytes(entry->first), " for ",
                                 describe(executable, *entry->second), " at ",
                                 toString(entry->second->location)));
  return lines;
}

static std::string describeWork(const Executable &executable,
                                const Step &step) {

  return std::visit(
      Overloaded{
          [&](const KernelStep &work) {
            return executable.target != Target::Cpu
                       ? "kernel"
                       : "kernel " + executable.code.kernels[work.kernel].name;
          },
          [](const CopyStep &) { return std::string("copy"); },
          [](const AxisIndexStep &) { return std::string("axis-index"); },
          [](const SortStep &work) { return "sort " + toString(work.operand); },
          [&](const LoopStep &work) {
            return absl::StrCat("repeat the next ", work.length, " steps ",
                                step.operands.empty()
                                    ? absl::StrCat(work.rounds, " times")
                                    : "while a condition holds");
          },
          [](const BranchStep &work) {
            return absl::StrCat("branch to one of ", work.lengths.size());
          },
          [](const MatmulStep &work) {
            return absl::StrCat(
                "matmul ", toString(work.operandType),
                work.batch.empty() ? "" : toString(Shape(work.batch)),
                " m=", work.m, " n=", work.n, " k=", work.k, " ",
                work.lhs.column == 1 ? "N" : "T",
                work.rhs.column == 1 ? "N" : "T");
          },
          [](const AttentionStep &work) {
            return absl::StrCat(
                work.gradient ? "attention-grad " : "attention ",
                toString(TensorType{
                    work.dtype,
                    {work.batch, work.queries, work.heads, work.headSize}}));
          },
          [&](const CollectiveStep &work) {
            return absl::StrCat(toString(work.kind), " ",
                                toString(work.operand), " over ",
                                toString(describe(work.axes, executable.mesh)));
          }},
      step.work);
}

std::string describe(const Executable &executable, const Step &step) {
  std::string work = describeWork(executable, step);
  if (step.plan < 0)
    return work;
  const std::string &how = executable.gpu.plans[step.plan].description;
  return std::holds_alternative<KernelStep>(step.work)
             ? work + " " + how
             : work + " (" + how + ")";
}

std::vector<std::string> plainKernels(const Executable &executable) {
  std::map<int, std::string> byPlan;
  for (const Step &step : executable.steps)
    if (step.plan >= 0 && executable.gpu.plans[step.plan].routines[0].kind ==
                              GpuRoutine::Kind::Plain)
      byPlan.try_emplace(step.plan, describe(executable, step) + " at " +
                                        toString(step.location));
  std::vector<std::string> lines;
  for (auto &[plan, line] : byPlan)
    lines.push_back(std::move(line));
  return lines;
}

} // namespace weft
