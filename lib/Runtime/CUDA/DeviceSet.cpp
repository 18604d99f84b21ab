#include "DeviceSet.h"

#include "Collectives.h"
#include "absl/strings/escaping.h"

#include <chrono>
#include <thread>

namespace weft::cuda {

/// The host runs at most three times this many steps ahead of a GPU. A stream
/// holds about a thousand launches.
constexpr size_t StepsPerMilestone = 64;
/// A graph is one launch. It may be this long where no wait has a deadline.
constexpr size_t MaxStepsPerGraph = 2048;
/// A process that is ending waits no longer for NCCL to let go.
constexpr double TeardownSeconds = 5;

DeviceSet::ScopedLock::ScopedLock(DeviceSet &deviceSet)
    : lock(deviceSet.mutex) {
  if (driver().status.ok())
    driver().cuCtxGetCurrent(&callers);
}

DeviceSet::ScopedLock::~ScopedLock() {
  if (driver().status.ok())
    driver().cuCtxSetCurrent(callers);
}

DeviceSet::~DeviceSet() {
  if (gpus.empty())
    return;
  ScopedLock lock(*this);
  if (finishAll().ok() && !communicators.empty()) {
    std::vector<std::vector<ncclComm_t>> lists;
    for (const auto &[groups, members] : communicators)
      lists.insert(groups.size() == 1 ? lists.end() : lists.begin(), members);
    teardown.destroy(std::move(lists));
  }
  if (!teardown.wait(TeardownSeconds)) {
    abandon(std::move(gpus));
    abandon(std::move(children));
  }
  gpus.clear();
}

absl::StatusOr<Devices> DeviceSet::open(int64_t count) {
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
  devices.multiprocessors = gpus[0]->multiprocessors;
  for (int64_t device = 0; device < count; ++device)
    devices.memory = std::min(devices.memory, gpus[device]->memory);
  return devices;
}

absl::Status DeviceSet::checkUnshared(int64_t count) {
  std::string own;
  for (int64_t device = 0; device < count; ++device)
    own += gpus[device]->identity;
  WEFT_ASSIGN_OR_RETURN(std::vector all,
                        processes->allGather("comparing the GPUs", own));
  std::map<std::string, size_t> holders;
  for (size_t process = 0; process < all.size(); ++process)
    for (size_t at = 0; at < all[process].size(); at += sizeof(CUuuid))
      if (auto [holder, isNew] = holders.try_emplace(
              all[process].substr(at, sizeof(CUuuid)), process);
          !isNew)
        return absl::FailedPreconditionError(absl::StrCat(
            "processes ", holder->second, " and ", process,
            " have the same GPU, whose UUID is ",
            absl::BytesToHexString(holder->first), "\n  help: each needs ",
            count,
            " of its own; use a smaller mesh or more machines, or check "
            "CUDA_VISIBLE_DEVICES"));
  return absl::OkStatus();
}

absl::StatusOr<Gpu *> DeviceSet::use(int64_t device) {
  WEFT_RETURN_IF_ERROR(failure);
  if (device >= std::ssize(gpus))
    WEFT_RETURN_IF_ERROR(open(device + 1).status());
  WEFT_RETURN_IF_ERROR(gpus[device]->makeCurrent());
  return gpus[device].get();
}

absl::Status DeviceSet::forEach(const std::vector<int64_t> &devices,
                                Body body) {
  for (int64_t device : devices) {
    WEFT_ASSIGN_OR_RETURN(Gpu * gpu, use(device));
    WEFT_RETURN_IF_ERROR(body(device, *gpu));
  }
  return absl::OkStatus();
}

absl::Status DeviceSet::forEach(int64_t count, Body body) {
  for (int64_t device = 0; device < count; ++device) {
    WEFT_ASSIGN_OR_RETURN(Gpu * gpu, use(device));
    WEFT_RETURN_IF_ERROR(body(device, *gpu));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool>
DeviceSet::areReady(const std::vector<ncclComm_t> &members) {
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

std::string DeviceSet::describeStall() const {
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

absl::Status DeviceSet::poll(absl::FunctionRef<absl::StatusOr<bool>()> isDone) {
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
    absl::Status roll = !trouble.ok()
                            ? processes->giveUp(std::string(trouble.message()))
                        : waited > 10ms ? processes->watch(isOverdue)
                                        : absl::OkStatus();
    if (!roll.ok())
      return fail(
          {roll.code(),
           absl::StrCat(
               !trouble.ok() ? absl::StrCat(trouble.message(), "\n  ")
               : absl::IsDeadlineExceeded(roll)
                   ? absl::StrCat("after ", options.timeoutSeconds, " s, ")
                   : "",
               roll.message(), describeStall())});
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

absl::Status DeviceSet::await(CUevent event) {
  return poll([=]() -> absl::StatusOr<bool> {
    CUresult result = driver().cuEventQuery(event);
    if (result != CUDA_ERROR_NOT_READY)
      WEFT_RETURN_IF_ERROR(check(result, "work on the GPU"));
    return result == CUDA_SUCCESS;
  });
}

absl::Status DeviceSet::finish(Gpu &gpu) {
  WEFT_CU(cuEventRecord(gpu.reached, gpu.compute));
  return await(gpu.reached);
}

absl::Status DeviceSet::finishAll() {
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

size_t DeviceSet::longestStretch() const {
  return !usesGraphs             ? 1
         : communicators.empty() ? MaxStepsPerGraph
                                 : StepsPerMilestone;
}

absl::Status DeviceSet::pace(const std::vector<int64_t> &devices,
                             size_t steps) {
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
DeviceSet::markExchange(const std::vector<int64_t> &devices,
                        const std::string &label) {
  Mark &mark = marks[markCount++ % marks.size()];
  mark.label = label;
  WEFT_RETURN_IF_ERROR(forEach(devices, [&](int64_t device, Gpu &gpu) {
    return record(mark.events, device, gpu, gpu.exchange);
  }));
  return &mark.events;
}

absl::Status DeviceSet::group(const std::vector<ncclComm_t> &members,
                              absl::FunctionRef<absl::Status()> body) {
  WEFT_NCCL(ncclGroupStart());
  absl::Status status = body();
  status.Update(check(nccl().ncclGroupEnd(), "ncclGroupEnd"));
  WEFT_RETURN_IF_ERROR(fail(status));
  return poll([&] { return areReady(members); });
}

absl::Status DeviceSet::connectAll(std::vector<ncclComm_t> &members,
                                   int64_t devices, DeviceRange local) {
  ncclUniqueId id{};
  if (local.holds(0))
    WEFT_NCCL(ncclGetUniqueId(&id));
  WEFT_ASSIGN_OR_RETURN(
      std::vector ids,
      processes->allGather("connecting the GPUs",
                           {id.internal, local.holds(0) ? sizeof id : 0}));
  ids[0].copy(id.internal, sizeof id);
  return group(members, [&] {
    return forEach(local.count, [&](int64_t device, Gpu &) {
      // Only communicators that do not block can be aborted safely.
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      config.splitShare = 1;
      WEFT_NCCL(ncclCommInitRankConfig(&members[device], int(devices), id,
                                       int(local.first + device), &config));
      return absl::OkStatus();
    });
  });
}

absl::Status DeviceSet::split(const std::vector<ncclComm_t> &parents,
                              std::vector<ncclComm_t> &members,
                              const Groups &groups, DeviceRange local) {
  children = std::make_unique<std::vector<ncclComm_t>>(local.count);
  WEFT_RETURN_IF_ERROR(group(parents, [&] {
    for (int color = 0; color < std::ssize(groups); ++color)
      for (int rank = 0; rank < std::ssize(groups[color]); ++rank)
        if (int64_t device = groups[color][rank] - local.first;
            local.holds(groups[color][rank])) {
          WEFT_RETURN_IF_ERROR(use(device).status());
          WEFT_NCCL(ncclCommSplit(parents[device], color, rank,
                                  &(*children)[device], nullptr));
        }
    return absl::OkStatus();
  }));
  return poll([&]() -> absl::StatusOr<bool> {
    for (int64_t device = 0; device < local.count; ++device)
      members[device] = std::atomic_ref((*children)[device]);
    if (std::ranges::count(members, nullptr) > 0)
      return false;
    return areReady(members);
  });
}

absl::StatusOr<const std::vector<ncclComm_t> *>
DeviceSet::connect(const Groups &groups, DeviceRange local) {
  WEFT_RETURN_IF_ERROR(nccl().status);
  if (auto known = communicators.find(groups); known != communicators.end())
    return &known->second;
  int64_t devices = std::ssize(groups) * std::ssize(groups[0]);
  const std::vector<ncclComm_t> *parents = nullptr;
  if (Groups whole = groupOfAll(devices); groups != whole) {
    WEFT_ASSIGN_OR_RETURN(parents, connect(whole, local));
  }
  std::vector<ncclComm_t> &members = communicators[groups];
  members.resize(local.count);
  WEFT_RETURN_IF_ERROR(fail(parents ? split(*parents, members, groups, local)
                                    : connectAll(members, devices, local)));
  return &members;
}

absl::Status DeviceSet::fail(const absl::Status &error) {
  if (error.ok() || !failure.ok())
    return error;
  failure = error;
  for (auto &[groups, members] : communicators)
    teardown.abort(
        std::exchange(members, std::vector<ncclComm_t>(members.size())));
  return error;
}

void DeviceSet::warn(const SourceLocation &location,
                     const std::string &message) const {
  sendTo(sink, {Diagnostic::Severity::Warning, location, message});
}

void DeviceSet::noteOnce(const SourceLocation &location,
                         const std::string &message,
                         Diagnostic::Severity severity) {
  Diagnostic note{severity, location, message};
  if ((!processes || processes->rank() == 0) &&
      noted.insert(toString(note)).second)
    sendTo(sink, note);
}

} // namespace weft::cuda
