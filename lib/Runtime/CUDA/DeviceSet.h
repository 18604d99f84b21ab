// The GPUs that a backend has opened, and all waiting for them.
//
// One thread feeds every GPU, step by step, so all see collectives in the same
// order. It never blocks inside the driver: it polls, so that it can notice an
// error or a stall in NCCL and abort.

#ifndef WEFT_RUNTIME_CUDA_DEVICESET_H
#define WEFT_RUNTIME_CUDA_DEVICESET_H

#include "CUDA/Autotuner/ChoiceCache.h"
#include "Gpu.h"
#include "Teardown.h"
#include "absl/functional/function_ref.h"
#include "weft/Runtime/Backend.h"
#include "weft/Runtime/CUDA/CudaBackend.h"

#include <mutex>
#include <set>

namespace weft::cuda {

class DeviceSet {
public:
  DeviceSet(CudaOptions options, DiagnosticSink sink,
            std::shared_ptr<Processes> processes)
      : options(std::move(options)), choices(this->options.cacheDirectory),
        sink(std::move(sink)), processes(std::move(processes)) {}
  ~DeviceSet();

  /// Hold one to call anything else. It gives the thread its own CUDA context
  /// back at the end.
  class ScopedLock {
  public:
    explicit ScopedLock(DeviceSet &deviceSet);
    ~ScopedLock();

  private:
    std::lock_guard<std::recursive_mutex> lock;
    CUcontext callers = nullptr;
  };

  absl::StatusOr<Devices> open(int64_t count);
  /// Refuses a GPU that two of the processes hold among their first `count`.
  /// NCCL notices that only within one communicator.
  absl::Status checkUnshared(int64_t count);
  /// Makes the GPU current.
  absl::StatusOr<Gpu *> use(int64_t device);
  /// Calls `body` with each of the first `count` GPUs current, or of `devices`.
  using Body = absl::FunctionRef<absl::Status(int64_t, Gpu &)>;
  absl::Status forEach(int64_t count, Body body);
  absl::Status forEach(const std::vector<int64_t> &devices, Body body);

  /// The event's GPU must be current.
  absl::Status await(CUevent event);
  /// Waits for all that the GPU's compute stream has been given.
  absl::Status finish(Gpu &gpu);
  absl::Status finishAll();
  /// Call it before the devices are given so many steps. It keeps the host from
  /// running so far ahead that a launch would block.
  absl::Status pace(const std::vector<int64_t> &devices, size_t steps);
  /// The same for one step that may concern every GPU.
  absl::Status pace() { return pace(everyDevice, 1); }
  /// The most steps that may be given to a GPU at once.
  size_t longestStretch() const;

  /// For each of the `local` devices, its communicator among `groups`, each of
  /// which lists devices of the mesh by rank. They last as long as this set.
  /// All are split off the one of the whole mesh, and share its buffers. That
  /// is safe, as one stream orders all of a GPU's exchanges.
  using Groups = std::vector<std::vector<int64_t>>;
  absl::StatusOr<const std::vector<ncclComm_t> *> connect(const Groups &groups,
                                                          DeviceRange local);
  /// Makes the calls of `body` as one NCCL group, and waits until they are in
  /// their streams.
  absl::Status group(const std::vector<ncclComm_t> &members,
                     absl::FunctionRef<absl::Status()> body);
  /// Notes the end of what the devices' exchange streams have been given.
  /// Returns
  /// the events, by device.
  absl::StatusOr<const std::vector<CUevent> *>
  markExchange(const std::vector<int64_t> &devices, const std::string &label);

  /// After this, every use gives the error: the GPUs' memory is half updated.
  absl::Status fail(const absl::Status &error);
  /// Whether a failure may have left a collective on a GPU. To unload or free
  /// anything would wait for that.
  bool mayBeStuck() const { return !failure.ok() && !communicators.empty(); }
  void warn(const SourceLocation &location, const std::string &message) const;
  /// Gives the sink a remark or a warning, unless it has had this one. Only
  /// process 0 does.
  void noteOnce(const SourceLocation &location, const std::string &message,
                Diagnostic::Severity severity = Diagnostic::Severity::Remark);

  const CudaOptions options;
  ChoiceCache choices;
  /// A failed capture turns it off.
  bool usesGraphs = options.graphs;
  /// The kinds and sizes of exchange that NCCL has connected for.
  std::set<std::string> warmedUp;

private:
  struct Mark {
    std::string label;
    std::vector<CUevent> events;
  };

  absl::Status poll(absl::FunctionRef<absl::StatusOr<bool>()> isDone);
  /// Whether none of them is in the middle of a call.
  static absl::StatusOr<bool> areReady(const std::vector<ncclComm_t> &members);
  std::string describeStall() const;
  absl::Status connectAll(std::vector<ncclComm_t> &members, int64_t devices,
                          DeviceRange local);
  absl::Status split(const std::vector<ncclComm_t> &parents,
                     std::vector<ncclComm_t> &members, const Groups &groups,
                     DeviceRange local);

  DiagnosticSink sink;
  std::shared_ptr<Processes> processes;
  std::recursive_mutex mutex;
  std::vector<std::unique_ptr<Gpu>> gpus;
  std::vector<int64_t> everyDevice;
  std::map<Groups, std::vector<ncclComm_t>> communicators;
  /// NCCL writes into these from its own threads, until a split has ended.
  std::unique_ptr<std::vector<ncclComm_t>> children;
  Teardown teardown;
  /// Rings, whose oldest entry is used again.
  std::array<Mark, 256> marks;
  std::array<std::vector<CUevent>, 2> milestones;
  size_t markCount = 0;
  absl::Status failure;
  std::set<std::string> noted;
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_DEVICESET_H
