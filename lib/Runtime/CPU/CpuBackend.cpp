// Runs a stage's devices in lockstep: each step is one parallel loop over the
// pieces of all of them. No device ever waits inside a step, so any number of
// them can share any number of threads.

#include "weft/Runtime/CPU/CpuBackend.h"

#include "Call.h"
#include "CodeImage.h"
#include "HostMemory.h"
#include "KernelDispatch.h"
#include "RemoteCollective.h"
#include "Routine.h"
#include "StepRunner.h"
#include "ThreadPool.h"
#include "weft/Executable/Format.h"
#include "weft/Support/Checksum.h"
#include "weft/Support/Interruption.h"
#include "weft/Support/Overloaded.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "weft/Support/Status.h"

#include <cstring>

namespace weft::cpu {
namespace {

/// Less work than this takes about as long as handing it to another thread.
constexpr int64_t CostWorthSharing = 1 << 14;
/// Several pieces a thread even out threads that run at different speeds.
constexpr int64_t PiecesPerThread = 4;

class CpuProgram final : public StepRunner {
public:
  CpuProgram(const Executable &executable, DeviceRange local, ThreadPool &pool,
             const KernelDispatch &kernels)
      : StepRunner(executable, local, /*interleaves=*/false), pool(pool),
        kernels(kernels) {}

  void connect(Processes &processes, Staging &staging) {
    others = &processes;
    // Processes that are at different steps must not take each other's
    // messages.
    topic = checksumOf(serialize(executable));
    for (int stage = 0; stage < std::ssize(executable.stages); ++stage)
      for (int64_t i = executable.stages[stage].firstStep;
           i < executable.stages[stage].endStep; ++i)
        if (const auto *work =
                std::get_if<CollectiveStep>(&executable.steps[i].work))
          if (RemoteCollective remote(*work, local, devicesOf(stage), processes,
                                      topic + i, staging);
              remote.isNeeded())
            remotes.emplace(i, std::move(remote));
  }

  absl::Status prepare(HostMemory &memory) {
    WEFT_ASSIGN_OR_RETURN(image, CodeImage::map(executable.code));
    WEFT_ASSIGN_OR_RETURN(constants,
                          memory.allocate(std::ssize(executable.constants)));
    WEFT_RETURN_IF_ERROR(constants->write(executable.constants));

    int64_t scratchBytes = 0;
    routines.resize(executable.steps.size());
    for (int stage = 0; stage < std::ssize(executable.stages); ++stage) {
      int64_t devices = std::ssize(devicesOf(stage));
      for (int64_t i = executable.stages[stage].firstStep;
           devices > 0 && i < executable.stages[stage].endStep; ++i) {
        WEFT_ASSIGN_OR_RETURN(
            routines[i],
            prepare(executable.steps[i], int((pool.size() - 1) / devices + 1)));
        scratchBytes = std::max(scratchBytes, routines[i].scratchBytes);
      }
    }
    for (int thread = 0; thread < pool.size(); ++thread) {
      WEFT_ASSIGN_OR_RETURN(scratch.emplace_back(),
                            memory.allocate(scratchBytes));
    }
    return absl::OkStatus();
  }

  absl::Status run(absl::Span<const Frame> frames,
                   std::vector<StepTime> *times) override {
    return runSteps(frames, times);
  }

private:
  /// Cuts `units` of work into pieces, and calls `body` with each one's range.
  template <class Body>
  static Routine ranged(int threads, int64_t units, int64_t unitCost,
                        Body body) {
    int64_t cost = units * unitCost;
    int64_t pieces = std::clamp<int64_t>(
        std::min(units, cost / CostWorthSharing), 1, threads * PiecesPerThread);
    return {pieces, cost, 0, [=](const Task &task) {
              auto [begin, end] = shareOf(units, task.piece, pieces);
              body(task, begin, end);
              return absl::OkStatus();
            }};
  }

  /// Each device can count on `threads` threads.
  absl::StatusOr<Routine> prepare(const Step &step, int threads) const {
    using Result = absl::StatusOr<Routine>;
    return std::visit(
        Overloaded{
            [&](const KernelStep &work) -> Result {
              const HostKernel &kernel = executable.code.kernels[work.kernel];
              return ranged(threads, kernel.units, kernel.unitCost,
                            [entry = image.entryOf(kernel)](
                                const Task &task, int64_t begin, int64_t end) {
                              entry(task.buffersOf(task.device), begin, end);
                            });
            },
            [&](const CopyStep &) -> Result {
              return ranged(threads, step.results[0].bytes, 1,
                            [](const Task &task, int64_t begin, int64_t end) {
                              std::memcpy(task.buffer(1) + begin,
                                          task.buffer(0) + begin, end - begin);
                            });
            },
            [&](const AxisIndexStep &work) -> Result {
              return ranged(1, 1, 1,
                            [&work](const Task &task, int64_t, int64_t) {
                              *task.buffer<int32_t>(0) =
                                  int32_t(positionOf(task.device, work.axes));
                            });
            },
            [&](const MatmulStep &work) -> Result {
              return kernels.prepare(Matmul(
                  step,
                  work.epilogue < 0
                      ? nullptr
                      : image.entryOf(executable.code.kernels[work.epilogue]),
                  threads));
            },
            [&](const AttentionStep &work) -> Result {
              return kernels.prepare(work);
            },
            [&](const CallStep &work) -> Result {
              Result routine = prepareCall(work, {threads, kernels},
                                           executable.hostFunctions);
              return routine.ok() ? routine : errorAt(step, routine.status());
            },
            [](const LoopStep &) -> Result { return Routine(); },
            [](const SendStep &) -> Result { return Routine(); },
            [](const ReceiveStep &) -> Result { return Routine(); },
            [](const BranchStep &) -> Result { return Routine(); },
            [&](const CollectiveStep &work) -> Result {
              return prepareCollective(work, threads);
            }},
        step.work);
  }

  absl::Status readControl(int stage, const BufferRef &buffer,
                           void *to) override {
    std::memcpy(to, addressOf(buffer, devicesOf(stage)[0]), buffer.bytes);
    return absl::OkStatus();
  }

  void *constantsOn(int64_t) const override { return constants->address(); }

  absl::Status runStep(int stage, size_t index) override {
    WEFT_RETURN_IF_ERROR(Interruption::check());
    const Routine &routine = routines[index];
    const Step &step = executable.steps[index];
    const std::vector<int64_t> &members = devicesOf(stage);
    int64_t devices = std::ssize(members),
            width = std::ssize(step.operands) + std::ssize(step.results);
    table.clear();
    for (int64_t device : members) {
      table.resize(device * width);
      appendBuffers(step, device, table);
    }

    if (auto remote = remotes.find(index); remote != remotes.end())
      return locate(remote->second.run(table.data()), step);

    absl::Status status;
    std::mutex statusMutex;
    auto body = [&](int64_t task, int thread) {
      absl::Status result = routine.run(
          {local.first + members[task / routine.pieces], task % routine.pieces,
           table.data(), width,
           static_cast<std::byte *>(scratch[thread]->address()), local.first});
      if (!result.ok()) {
        std::lock_guard lock(statusMutex);
        status.Update(result);
      }
    };
    if (routine.cost * devices < CostWorthSharing)
      ThreadPool::forEachInline(devices * routine.pieces, body);
    else
      pool.forEach(devices * routine.pieces, body);
    return status.ok() || !std::holds_alternative<CallStep>(step.work)
               ? status
               : errorAt(step, status);
  }

  absl::Status deliver(absl::Span<const BufferTransfer> transfers,
                       absl::Span<const int64_t> steps) override {
    std::vector<Processes::Message> sends, receives;
    for (auto [sender, receiver, from, to, bytes] : transfers) {
      if (!local.holds(sender))
        receives.push_back({local.processOf(sender), to, bytes});
      else if (!local.holds(receiver))
        sends.push_back({local.processOf(receiver), from, bytes});
      else
        std::memcpy(to, from, bytes);
    }
    if (sends.empty() && receives.empty())
      return absl::OkStatus();
    return locate(others->exchange(topic - 1, sends, receives),
                  executable.steps[steps[0]]);
  }

  static absl::Status errorAt(const Step &step, const absl::Status &status) {
    std::vector<std::string> parts =
        absl::StrSplit(status.message(), "\nhelp: ");
    return toStatus({Diagnostic{.location = step.location,
                                .message = parts[0],
                                .help = {parts.begin() + 1, parts.end()}}},
                    status.code());
  }

  absl::Status locate(const absl::Status &status, const Step &step) const {
    if (status.ok())
      return status;
    return toStatus({Diagnostic{.location = step.location,
                                .message = absl::StrCat(
                                    describeNow(step), ", failed: ",
                                    absl::StrReplaceAll(status.message(),
                                                        {{"\n  ", "\n"}}))}},
                    status.code());
  }

  ThreadPool &pool;
  KernelDispatch kernels;
  CodeImage image;
  /// Null if this process has every device.
  Processes *others = nullptr;
  uint64_t topic = 0;
  /// By step.
  std::map<size_t, RemoteCollective> remotes;
  std::unique_ptr<Buffer> constants;
  std::vector<std::unique_ptr<Buffer>> scratch;
  std::vector<Routine> routines;
  std::vector<void *> table;
};

class CpuBackend final : public Backend {
public:
  CpuBackend(int threads, const std::shared_ptr<Processes> &given,
             const CpuOptions &options)
      : Backend(given), pool(threads, processes->seat().count),
        kernels(options) {}

  Target target() const override { return Target::Cpu; }
  bool owns(const Buffer &buffer) const override {
    return HostMemory::holds(buffer);
  }

  absl::StatusOr<Devices> open(int64_t count) override {
    WEFT_RETURN_IF_ERROR(pool.status());
    constexpr int64_t MaxDevices = 4096;
    if (count > MaxDevices)
      return absl::ResourceExhaustedError(
          absl::StrCat("the mesh needs ", count, " devices, but at most ",
                       MaxDevices, " can run here"));
    return Devices{"CPU", machineBytes, true};
  }

  absl::StatusOr<std::unique_ptr<Buffer>> allocate(int64_t device,
                                                   int64_t bytes) override {
    return memory->allocate(bytes);
  }

  absl::StatusOr<std::unique_ptr<Program>> load(const Executable &executable,
                                                DeviceRange local) override {
    auto program =
        std::make_unique<CpuProgram>(executable, local, pool, kernels);
    if (local.count < executable.mesh.deviceCount())
      program->connect(*processes, staging);
    WEFT_RETURN_IF_ERROR(program->prepare(*memory));
    return program;
  }

private:
  ThreadPool pool;
  KernelDispatch kernels;
  std::shared_ptr<HostMemory> memory = std::make_shared<HostMemory>();
  int64_t machineBytes = machineMemory() / processes->seat().count;
  Staging staging;
};

} // namespace
} // namespace weft::cpu

std::shared_ptr<weft::Backend>
weft::createCpuBackend(int threads, const std::shared_ptr<Processes> &processes,
                       const CpuOptions &options) {
  constexpr int MaxThreads = 1024;
  return std::make_shared<cpu::CpuBackend>(std::min(threads, MaxThreads),
                                           processes, options);
}
