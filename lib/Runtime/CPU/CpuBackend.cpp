// Runs devices in lockstep: each step is one parallel loop over the pieces of
// all devices. No device ever waits inside a step, so any number of them can
// share any number of threads.

#include "weft/Runtime/CPU/CpuBackend.h"

#include "../StepRunner.h"
#include "CodeImage.h"
#include "HostMemory.h"
#include "RemoteCollective.h"
#include "Routine.h"
#include "ThreadPool.h"
#include "weft/Executable/Format.h"
#include "weft/Support/Checksum.h"
#include "weft/Support/Overloaded.h"

#include "absl/strings/str_replace.h"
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
  CpuProgram(const Executable &executable, DeviceRange local, ThreadPool &pool)
      : StepRunner(executable, local), pool(pool) {}

  void connect(Processes &processes, Staging &staging) {
    // Processes that are at different steps must not take each other's
    // messages.
    uint64_t topic = checksumOf(serialize(executable));
    for (size_t i = 0; i < executable.steps.size(); ++i)
      if (const auto *work =
              std::get_if<CollectiveStep>(&executable.steps[i].work))
        if (RemoteCollective remote(*work, local, processes, topic + i,
                                    staging);
            remote.isNeeded())
          remotes.emplace(i, std::move(remote));
  }

  absl::Status prepare(HostMemory &memory) {
    WEFT_ASSIGN_OR_RETURN(image, CodeImage::map(executable.code));
    WEFT_ASSIGN_OR_RETURN(constants,
                          memory.allocate(std::ssize(executable.constants)));
    WEFT_RETURN_IF_ERROR(constants->write(executable.constants));

    int64_t scratchBytes = 0;
    for (const Step &step : executable.steps) {
      WEFT_ASSIGN_OR_RETURN(Routine routine, prepare(step));
      scratchBytes = std::max(scratchBytes, routine.scratchBytes);
      routines.push_back(std::move(routine));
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
  Routine ranged(int64_t units, int64_t unitCost, Body body) const {
    int64_t cost = units * unitCost;
    int64_t pieces =
        std::clamp<int64_t>(std::min(units, cost / CostWorthSharing), 1,
                            threadsPerDevice() * PiecesPerThread);
    return {pieces, cost, 0, [=](const Task &task) {
              auto [begin, end] = shareOf(units, task.piece, pieces);
              body(task, begin, end);
              return absl::OkStatus();
            }};
  }

  int threadsPerDevice() const {
    return int((pool.size() - 1) / local.count + 1);
  }

  absl::StatusOr<Routine> prepare(const Step &step) const {
    using Result = absl::StatusOr<Routine>;
    return std::visit(
        Overloaded{
            [&](const KernelStep &work) -> Result {
              const HostKernel &kernel = executable.code.kernels[work.kernel];
              return ranged(kernel.units, kernel.unitCost,
                            [entry = image.entryOf(kernel)](
                                const Task &task, int64_t begin, int64_t end) {
                              entry(task.buffersOf(task.device), begin, end);
                            });
            },
            [&](const CopyStep &) -> Result {
              return ranged(step.results[0].bytes, 1,
                            [](const Task &task, int64_t begin, int64_t end) {
                              std::memcpy(task.buffer(1) + begin,
                                          task.buffer(0) + begin, end - begin);
                            });
            },
            [&](const AxisIndexStep &work) -> Result {
              return ranged(1, 1, [&work](const Task &task, int64_t, int64_t) {
                *task.buffer<int32_t>(0) =
                    int32_t(positionOf(task.device, work.axes));
              });
            },
            [&](const MatmulStep &work) -> Result {
              return prepareMatmul(work, threadsPerDevice());
            },
            [&](const AttentionStep &work) -> Result {
              return prepareAttention(work);
            },
            [&](const SortStep &work) -> Result {
              return prepareSort(work, threadsPerDevice());
            },
            [](const LoopStep &) -> Result { return Routine(); },
            [](const BranchStep &) -> Result { return Routine(); },
            [&](const CollectiveStep &work) -> Result {
              return prepareCollective(work, threadsPerDevice());
            }},
        step.work);
  }

  absl::Status readControl(const BufferRef &buffer, void *to) override {
    std::memcpy(to, addressOf(buffer, 0), buffer.bytes);
    return absl::OkStatus();
  }

  void *constantsOn(int64_t) const override { return constants->address(); }

  absl::Status runStep(size_t index) override {
    const Routine &routine = routines[index];
    int64_t devices = local.count;
    table.clear();
    for (int64_t device = 0; device < devices; ++device)
      appendBuffers(executable.steps[index], device, table);

    if (auto remote = remotes.find(index); remote != remotes.end())
      return locate(remote->second.run(table.data()), executable.steps[index]);

    absl::Status status;
    std::mutex statusMutex;
    auto body = [&](int64_t task, int thread) {
      absl::Status result = routine.run(
          {local.first + task / routine.pieces, task % routine.pieces,
           table.data(), std::ssize(table) / devices,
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
    return status;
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
  CodeImage image;
  /// By step.
  std::map<size_t, RemoteCollective> remotes;
  std::unique_ptr<Buffer> constants;
  std::vector<std::unique_ptr<Buffer>> scratch;
  std::vector<Routine> routines;
  std::vector<void *> table;
};

class CpuBackend final : public Backend {
public:
  CpuBackend(int threads, const std::shared_ptr<Processes> &given)
      : Backend(given), pool(threads, processes->seat().count) {}

  Target target() const override { return Target::Cpu; }
  bool owns(const Buffer &buffer) const override {
    return HostMemory::holds(buffer);
  }

  absl::StatusOr<Devices> open(int64_t count) override {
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
    auto program = std::make_unique<CpuProgram>(executable, local, pool);
    if (local.count < executable.mesh.deviceCount())
      program->connect(*processes, staging);
    WEFT_RETURN_IF_ERROR(program->prepare(*memory));
    return program;
  }

private:
  ThreadPool pool;
  std::shared_ptr<HostMemory> memory = std::make_shared<HostMemory>();
  int64_t machineBytes = machineMemory() / processes->seat().count;
  Staging staging;
};

} // namespace
} // namespace weft::cpu

std::shared_ptr<weft::Backend>
weft::createCpuBackend(int threads,
                       const std::shared_ptr<Processes> &processes) {
  constexpr int MaxThreads = 1024;
  return std::make_shared<cpu::CpuBackend>(std::min(threads, MaxThreads),
                                           processes);
}
