#include "Machine.h"

#include <chrono>
#include <thread>

namespace weft::cuda {

/// The host runs at most three times this many steps ahead of a GPU. A stream
/// holds about a thousand launches.
constexpr size_t StepsPerMilestone = 64;
/// A graph is one launch. It may be this long where no wait has a deadline.
constexpr size_t MaxStepsPerGraph = 2048;

Machine::Turn::Turn(Machine &machine) : lock(machine.mutex) {
  if (driver().status.ok())
    driver().cuCtxGetCurrent(&callers);
}

Machine::Turn::~Turn() {
  if (driver().status.ok())
    driver().cuCtxSetCurrent(callers);
}

Machine::~Machine() {
  if (gpus.empty())
    return;
  Turn turn(*this);
  if (finishAll().ok())
    disconnect();
  gpus.clear();
}

absl::StatusOr<Devices> Machine::open(int64_t count) {
  WEFT_RETURN_IF_ERROR(driver().status);
  int present = 0;
  if (count > std::ssize(gpus)) {
    if (CUresult result = driver().cuInit(0); result != CUDA_ERROR_NO_DEVICE) {
      WEFT_RETURN_IF_ERROR(check(result, "starting the NVIDIA driver"));
      WEFT_CU(cuDeviceGetCount(&present));
    }
    if (count > present)
      return absl::ResourceExhaustedError(absl::StrCat(
          "the mesh needs ", count, count == 1 ? " GPU" : " GPUs",
          ", but the driver shows ", present, "\n  help: ",
          present > 0 ? "use a smaller mesh" : "choose the target cpu",
          ", or check CUDA_VISIBLE_DEVICES"));
  }
  // If the launcher shows each process only its own GPUs, this just turns their
  // order.
  auto [index, neighbors] = processes->seat();
  while (std::ssize(gpus) < count) {
    auto gpu = std::make_unique<Gpu>();
    WEFT_RETURN_IF_ERROR(gpu->open(
        (index * std::max(present / neighbors, 1) + int(gpus.size())) %
        present));
    everyDevice.push_back(std::ssize(gpus));
    gpus.push_back(std::move(gpu));
  }
  Devices devices{gpus[0]->name, gpus[0]->memory};
  for (int64_t device = 0; device < count; ++device)
    devices.memory = std::min(devices.memory, gpus[device]->memory);
  return devices;
}

absl::StatusOr<Gpu *> Machine::use(int64_t device) {
  WEFT_RETURN_IF_ERROR(failure);
  if (device >= std::ssize(gpus))
    WEFT_RETURN_IF_ERROR(open(device + 1).status());
  WEFT_RETURN_IF_ERROR(gpus[device]->makeCurrent());
  return gpus[device].get();
}

absl::Status Machine::forEach(const std::vector<int64_t> &devices, Body body) {
  for (int64_t device : devices) {
    WEFT_ASSIGN_OR_RETURN(Gpu * gpu, use(device));
    WEFT_RETURN_IF_ERROR(body(device, *gpu));
  }
  return absl::OkStatus();
}

absl::Status Machine::forEach(int64_t count, Body body) {
  for (int64_t device = 0; device < count; ++device) {
    WEFT_ASSIGN_OR_RETURN(Gpu * gpu, use(device));
    WEFT_RETURN_IF_ERROR(body(device, *gpu));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Machine::areReady(const std::vector<ncclComm_t> &members) {
  bool ready = true;
  for (ncclComm_t member : members) {
    ncclResult_t state = ncclSuccess;
    if (member)
      WEFT_NCCL(ncclCommGetAsyncError(member, &state));
    WEFT_RETURN_IF_ERROR(check(state, "NCCL"));
    ready &= state == ncclSuccess;
  }
  return ready;
}

std::string Machine::describeStall() const {
  for (size_t i = 0; i < marks.size(); ++i) {
    const Mark &mark = marks[(markCount + i) % marks.size()];
    for (size_t device = 0; device < mark.events.size(); ++device)
      if (mark.events[device] && gpus[device]->makeCurrent().ok() &&
          driver().cuEventQuery(mark.events[device]) == CUDA_ERROR_NOT_READY)
        return absl::StrCat("\n  GPU ", device, " has not finished ",
                            mark.label);
  }
  return "";
}

absl::Status Machine::poll(absl::FunctionRef<absl::StatusOr<bool>()> isDone) {
  using namespace std::chrono;
  WEFT_RETURN_IF_ERROR(failure);
  for (steady_clock::time_point start = steady_clock::now();;) {
    absl::StatusOr<bool> done = isDone();
    if (!done.ok() || *done)
      return fail(done.status());
    duration<double> waited = steady_clock::now() - start;
    absl::Status trouble;
    for (const auto &[groups, members] : communicators)
      trouble.Update(areReady(members).status());
    bool isOverdue =
        !communicators.empty() && waited.count() > options.timeoutSeconds;
    if (waited > 10ms || !trouble.ok())
      if (absl::Status roll = processes->watch(isOverdue || !trouble.ok());
          !roll.ok())
        return fail({roll.code(), absl::StrCat(roll.message(), describeStall(),
                                               trouble.ok() ? "" : "\n  ",
                                               trouble.message())});
    if (isOverdue)
      trouble.Update(absl::DeadlineExceededError(
          absl::StrCat("the GPUs were waited for in vain for ",
                       options.timeoutSeconds, " s")));
    if (!trouble.ok())
      return fail(
          {trouble.code(),
           absl::StrCat(
               trouble.message(), describeStall(),
               "\n  help: NCCL_DEBUG=WARN tells more, such as that a GPU's "
               "memory is full; start again with a new context")});
    // Sleeping would add its own length to a short wait.
    if (waited < 20ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(100us);
  }
}

absl::Status Machine::await(CUevent event) {
  return poll([=]() -> absl::StatusOr<bool> {
    CUresult result = driver().cuEventQuery(event);
    if (result != CUDA_ERROR_NOT_READY)
      WEFT_RETURN_IF_ERROR(check(result, "work on the GPU"));
    return result == CUDA_SUCCESS;
  });
}

absl::Status Machine::finish(Gpu &gpu) {
  WEFT_CU(cuEventRecord(gpu.reached, gpu.compute));
  return await(gpu.reached);
}

absl::Status Machine::finishAll() {
  return forEach(std::ssize(gpus), [&](int64_t, Gpu &gpu) {
    WEFT_RETURN_IF_ERROR(gpu.order(gpu.exchange, gpu.compute));
    return finish(gpu);
  });
}

/// Records the GPU's event among `events`, which is made if it is missing.
static absl::Status record(std::vector<CUevent> &events, int64_t device,
                           Gpu &gpu, CUstream stream) {
  events.resize(std::max(std::ssize(events), device + 1));
  if (!events[device]) {
    WEFT_ASSIGN_OR_RETURN(events[device], gpu.createEvent());
  }
  WEFT_CU(cuEventRecord(events[device], stream));
  return absl::OkStatus();
}

size_t Machine::longestStretch() const {
  return !usesGraphs             ? 1
         : communicators.empty() ? MaxStepsPerGraph
                                 : StepsPerMilestone;
}

absl::Status Machine::pace(const std::vector<int64_t> &devices, size_t steps) {
  if (std::ranges::any_of(devices, [&](int64_t device) {
        return gpus[device]->recentSteps + steps > StepsPerMilestone;
      })) {
    std::swap(milestones[0], milestones[1]);
    WEFT_RETURN_IF_ERROR(forEach(everyDevice, [&](int64_t device, Gpu &gpu) {
      if (device < std::ssize(milestones[0]))
        WEFT_RETURN_IF_ERROR(await(milestones[0][device]));
      gpu.recentSteps = 0;
      return record(milestones[0], device, gpu, gpu.compute);
    }));
  }
  for (int64_t device : devices)
    gpus[device]->recentSteps += steps;
  return absl::OkStatus();
}

absl::StatusOr<const std::vector<CUevent> *>
Machine::markExchange(const std::vector<int64_t> &devices,
                      const std::string &label) {
  Mark &mark = marks[markCount++ % marks.size()];
  mark.label = label;
  WEFT_RETURN_IF_ERROR(forEach(devices, [&](int64_t device, Gpu &gpu) {
    return record(mark.events, device, gpu, gpu.exchange);
  }));
  return &mark.events;
}

absl::Status Machine::group(const std::vector<ncclComm_t> &members,
                            absl::FunctionRef<absl::Status()> body) {
  WEFT_NCCL(ncclGroupStart());
  absl::Status status = body();
  status.Update(check(nccl().ncclGroupEnd(), "ncclGroupEnd"));
  WEFT_RETURN_IF_ERROR(fail(status));
  return poll([&] { return areReady(members); });
}

absl::StatusOr<std::vector<ncclUniqueId>>
Machine::shareIds(const Groups &groups, DeviceRange local) {
  std::string own;
  for (const std::vector<int64_t> &members : groups)
    if (ncclUniqueId id; local.holds(members[0])) {
      WEFT_NCCL(ncclGetUniqueId(&id));
      own.append(reinterpret_cast<const char *>(&id), sizeof id);
    }
  WEFT_ASSIGN_OR_RETURN(std::vector made,
                        processes->allGather("connecting the GPUs", own));
  std::vector<ncclUniqueId> ids(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    std::string &list = made[local.processOf(groups[i][0])];
    list.erase(0, list.copy(reinterpret_cast<char *>(&ids[i]), sizeof ids[i]));
  }
  return ids;
}

absl::StatusOr<const std::vector<ncclComm_t> *>
Machine::connect(const Groups &groups, DeviceRange local) {
  WEFT_RETURN_IF_ERROR(nccl().status);
  if (auto known = communicators.find(groups); known != communicators.end())
    return &known->second;
  WEFT_ASSIGN_OR_RETURN(std::vector ids, shareIds(groups, local));
  std::vector<ncclComm_t> &members = communicators[groups];
  members.resize(local.count);
  for (size_t i = 0; i < groups.size(); ++i)
    WEFT_RETURN_IF_ERROR(group(members, [&] {
      for (int rank = 0; rank < std::ssize(groups[i]); ++rank) {
        if (!local.holds(groups[i][rank]))
          continue;
        // Only communicators that do not block can be aborted safely.
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = 0;
        int64_t device = groups[i][rank] - local.first;
        WEFT_RETURN_IF_ERROR(use(device).status());
        WEFT_NCCL(ncclCommInitRankConfig(
            &members[device], int(groups[i].size()), ids[i], rank, &config));
      }
      return absl::OkStatus();
    }));
  return &members;
}

void Machine::disconnect() {
  while (!communicators.empty()) {
    const std::vector<ncclComm_t> &members = communicators.begin()->second;
    absl::Status status = group(members, [&] {
      for (ncclComm_t member : members)
        WEFT_NCCL(ncclCommFinalize(member));
      return absl::OkStatus();
    });
    if (!status.ok())
      return;
    for (ncclComm_t member : members)
      nccl().ncclCommDestroy(member);
    communicators.erase(communicators.begin());
  }
}

absl::Status Machine::fail(const absl::Status &error) {
  if (error.ok() || !failure.ok())
    return error;
  failure = error;
  if (communicators.empty())
    return error;
  // One abort alone would wait for the stuck kernel of another communicator.
  nccl().ncclGroupStart();
  for (auto &[groups, members] : communicators)
    for (ncclComm_t &member : members)
      if (member)
        nccl().ncclCommAbort(std::exchange(member, nullptr));
  nccl().ncclGroupEnd();
  return error;
}

void Machine::warn(const SourceLocation &location,
                   const std::string &message) const {
  if (sink)
    sink({Diagnostic::Severity::Warning, location, message});
}

void Machine::noteOnce(const SourceLocation &location,
                       const std::string &message) {
  Diagnostic note{Diagnostic::Severity::Remark, location, message};
  if (sink && (!processes || processes->rank() == 0) &&
      noted.insert(toString(note)).second)
    sink(note);
}

} // namespace weft::cuda
