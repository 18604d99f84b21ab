// Counts what a device launches in one run, and the bytes that those launches
// read and write.

#include "weft/Planning/Plan.h"

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include <algorithm>

namespace weft {
namespace {

/// These are doubles because the iterations of loops can multiply past any
/// integer.
struct Tally {
  double launches = 0, bytes = 0;
};

/// One letter for each buffer of the kernel, from the first line of its PTX.
std::string accessesOf(const GpuKernel &kernel) {
  absl::string_view line(kernel.ptx);
  line = line.substr(0, line.find('\n'));
  std::string letters;
  if (absl::ConsumePrefix(&line, "// buffers:"))
    for (absl::string_view word : absl::StrSplit(line, ' ', absl::SkipEmpty()))
      letters += word[0];
  return letters;
}

/// Tallies one run of one step.
class StepTally : public Tally {
public:
  explicit StepTally(const Step &step) : step(step) {}

  /// A launch that reads all the step's operands and writes all its results.
  void addWhole() {
    std::vector<int> read(step.operands.size()), written(step.results.size());
    std::iota(read.begin(), read.end(), 0);
    std::iota(written.begin(), written.end(), int(read.size()));
    add(read, written);
  }

  void addRoutine(const KernelChoices &plan, const LaunchSequence &routine,
                  const std::vector<std::string> &accesses) {
    for (int buffer : routine.cleared)
      add({}, {buffer});
    if (const GpuLibraryMatmul &call = routine.matmul;
        routine.kind == LaunchSequence::Kind::CublasLt)
      add({0, 1, call.bias, call.addend}, {call.output, call.sums});
    if (routine.kind == LaunchSequence::Kind::Cudnn ||
        routine.kind == LaunchSequence::Kind::CudnnConvolution) {
      std::vector<int> read(step.operands.size());
      std::iota(read.begin(), read.end(), 0);
      add(read, plan.answers);
    }
    for (const GpuLaunch &launch : routine.launches)
      addKernel(launch, accesses[launch.kernel]);
  }

private:
  void addKernel(const GpuLaunch &launch, const std::string &accesses) {
    std::vector<int> read, written;
    for (size_t i = 0; i < std::min(launch.buffers.size(), accesses.size());
         ++i) {
      if (accesses[i] == 'r' || accesses[i] == 'u')
        read.push_back(launch.buffers[i]);
      if (accesses[i] == 'w' || accesses[i] == 'u')
        written.push_back(launch.buffers[i]);
    }
    add(read, written);
  }

  void add(const std::vector<int> &read, const std::vector<int> &written) {
    ++launches;
    bytes += distinctBytes(read) + distinctBytes(written);
  }

  /// A position that is not among the step's buffers stands for none.
  double distinctBytes(const std::vector<int> &positions) const {
    size_t operands = step.operands.size();
    std::vector<std::tuple<BufferRef::Space, int64_t, int64_t>> buffers;
    for (size_t i : positions)
      if (i < operands + step.results.size()) {
        const BufferRef &buffer =
            i < operands ? step.operands[i] : step.results[i - operands];
        buffers.emplace_back(buffer.space, buffer.position, buffer.bytes);
      }
    std::ranges::sort(buffers);
    buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
    double sum = 0;
    for (auto [space, position, size] : buffers)
      sum += double(size);
    return sum;
  }

  const Step &step;
};

const LaunchSequence &routineOf(const KernelChoices &plan,
                                absl::Span<const LaunchSequence::Kind> forced) {
  auto found = std::ranges::find_first_of(plan.routines, forced, {},
                                          &LaunchSequence::kind);
  return found == plan.routines.end() ? plan.routines[0] : *found;
}

} // namespace

void Plan::countLaunches(absl::Span<const LaunchSequence::Kind> forced) {
  const GpuCode &gpu = executable->gpu;
  std::vector<std::string> accesses;
  std::ranges::transform(gpu.kernels, std::back_inserter(accesses), accessesOf);
  std::vector<double> counts = runCounts(*executable);
  launches = bytesMoved = 0;
  for (const Stage &stage : executable->stages) {
    Tally all;
    for (int64_t i = stage.firstStep; i < stage.endStep; ++i) {
      const Step &step = executable->steps[i];
      StepTally once(step);
      if (step.plan >= 0)
        once.addRoutine(gpu.plans[step.plan],
                        routineOf(gpu.plans[step.plan], forced), accesses);
      else if (!std::holds_alternative<LoopStep>(step.work) &&
               !std::holds_alternative<BranchStep>(step.work))
        once.addWhole();
      all.launches += counts[i] * once.launches;
      all.bytes += counts[i] * once.bytes;
    }
    launches = std::max(launches, saturate(all.launches));
    bytesMoved = std::max(bytesMoved, saturate(all.bytes));
  }
}

} // namespace weft
