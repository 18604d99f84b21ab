// The stand-in for NCCL, for one thread that drives every rank through groups.
//
// Nothing is buffered: a group's calls on one set of communicators are one
// piece of work that all their streams wait in, for ever if a call has no
// partner.

#include "NcclMeeting.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <unistd.h>

using namespace gpusim;
using namespace std::chrono;

namespace {

thread_local int depth = 0;
thread_local std::vector<Call> calls;
const char *lastError = "";
/// The communicators whose work is stuck, and that no abort has reached.
std::atomic<int> stuckCount = 0;

void hangUnder(std::string_view fault) {
  while (simulation().fault == fault)
    std::this_thread::sleep_for(1h);
}

void release(ncclComm_t comm) {
  if (comm->buffers.use_count() == 1 && *comm->buffers != 0)
    simulation().memory.free(*comm->buffers);
  delete comm;
}

/// False if the GPU has no room for them.
bool takeBuffers(ncclComm &comm) {
  System &s = simulation();
  if (*comm.buffers != 0 || s.ncclBytes == 0)
    return true;
  if (s.memory.usedOn(comm.device) + s.ncclBytes > s.memoryBytes) {
    comm.error = ncclUnhandledCudaError;
    lastError = "Cuda failure 'out of memory'";
    return false;
  }
  *comm.buffers = s.memory.allocate(comm.device, s.ncclBytes);
  return true;
}

void makeChildren(const std::vector<Call> &own, const std::vector<Call> &all) {
  for (const Call &call : own) {
    ncclComm &parent = *call.comm;
    auto size = [&](const std::vector<Call> &list) {
      return int(std::ranges::count(list, call.count, &Call::count));
    };
    auto rank = int(std::ranges::count_if(all, [&](const Call &other) {
      return other.count == call.count && other.peer < call.peer;
    }));
    auto *child = new ncclComm{(parent.clique * 8191 + ++parent.splits) * 8191 +
                                   call.count,
                               rank, size(all), parent.device};
    child->spansProcesses = size(own) < size(all);
    if (parent.sharesOnSplit)
      child->buffers = parent.buffers;
    *call.child = child;
  }
}

/// The children appear only once their parents are ready again.
void enqueueSplit(const std::vector<Call> &clique) {
  if (!clique[0].comm->spansProcesses)
    return makeChildren(clique, clique);
  auto meeting = std::make_shared<Meeting>(clique, ++clique[0].comm->groups);
  clique.back().comm->isDone = [=] {
    if (!meeting->isComplete())
      return false;
    makeChildren(clique, meeting->calls());
    return true;
  };
}

/// Other processes cannot make this one's lazy streams run, so it goes to the
/// meeting now.
void enqueueMeeting(const std::vector<Call> &clique) {
  auto meeting = std::make_shared<Meeting>(clique, ++clique[0].comm->groups);
  auto work = std::make_shared<Work>(
      Work{.run = [=] { meeting->run(); },
           .isReady = [=] { return meeting->isComplete(); }});
  std::set<CUstream> streams;
  for (const Call &call : clique)
    if (streams.insert(call.stream).second)
      work->after.push_back(call.stream->end());
  for (CUstream stream : streams)
    stream->queue.push_back(work);
  ++simulation().collectives;
  for (auto end = steady_clock::now() + 1s;
       !simulation().reach(clique[0].stream->end()) &&
       steady_clock::now() < end;)
    std::this_thread::sleep_for(200us);
}

void enqueue(const std::vector<Call> &clique) {
  System &s = simulation();
  if (clique[0].kind == Call::Connect && std::ssize(clique) < clique[0].size) {
    for (const Call &call : clique)
      call.comm->spansProcesses = true;
    return;
  }
  if (clique[0].kind == Call::Split)
    return enqueueSplit(clique);
  if (clique[0].stream && !std::ranges::all_of(clique, [](const Call &call) {
        return takeBuffers(*call.comm);
      }))
    return;
  if (clique[0].comm->spansProcesses)
    return enqueueMeeting(clique);
  std::vector actions = match(clique);
  auto work = std::make_shared<Work>(Work{.run = [=] {
    for (const std::function<void()> &action : actions)
      action();
  }});
  std::set<CUstream> streams;
  for (const Call &call : clique)
    if (call.stream && streams.insert(call.stream).second)
      work->after.push_back(call.stream->end());
  for (CUstream stream : streams)
    stream->queue.push_back(work);

  // A fault waits for the program's own work, past any warming up.
  s.collectives += !streams.empty();
  static int64_t sinceKernels = 0;
  bool breaks = !streams.empty() && s.fault.starts_with("nccl-") &&
                s.hasLaunched && ++sinceKernels == 3;
  work->isStuck = breaks || actions.empty();
  if (work->isStuck && !std::exchange(clique.back().comm->stuck, work))
    ++stuckCount;
  if (actions.empty() && streams.empty())
    clique.back().comm->error = ncclInvalidUsage;
  if (breaks && s.fault == "nccl-error") {
    clique.back().comm->error = ncclRemoteError;
    lastError = "Connection closed by remote peer";
  }
}

ncclResult_t submit(const Call &call) {
  if (call.type >= ncclNumTypes || call.peer < 0 ||
      call.peer >= call.comm->size ||
      (call.stream && call.stream->device != call.device))
    return ncclInvalidArgument;
  if (depth == 0 || call.comm->isBusy)
    return System::complain(
        ncclInvalidUsage,
        "an NCCL call is outside a group, or its communicator is busy");
  if (call.stream && call.stream->refusesUnderCapture())
    return System::complain(ncclInvalidUsage,
                            "a graph that holds an NCCL call may deadlock");
  auto from = reinterpret_cast<uint64_t>(call.from),
       to = reinterpret_cast<uint64_t>(call.to);
  auto spanOf = [&](Call::Kind wide) {
    return call.bytes() * (call.kind == wide ? call.comm->size : 1);
  };
  if (from && to && from < to + spanOf(Call::AllGather) &&
      to < from + spanOf(Call::ReduceScatter))
    return System::complain(ncclInvalidArgument,
                            "a collective's operand and result overlap");
  calls.push_back(call);
  return ncclSuccess;
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError
             ? "remote process exited or there was a network error"
         : result == ncclUnhandledCudaError ? "unhandled cuda error"
                                            : "invalid usage";
}

const char *ncclGetLastError(ncclComm_t) { return lastError; }

ncclResult_t ncclGetVersion(int *version) {
  *version = simulation().fault == "old-nccl" ? NCCL_VERSION(2, 21, 5)
                                              : NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  static std::atomic<uint64_t> last = uint64_t(getpid()) << 32;
  uint64_t number = ++last;
  *id = {};
  std::memcpy(id, &number, sizeof number);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id,
                                    int rank, ncclConfig_t *config) {
  uint64_t clique = 0;
  std::memcpy(&clique, &id, sizeof clique);
  if (config->size != sizeof *config || config->blocking != 0 ||
      currentDevice() < 0 || std::ranges::any_of(calls, [&](const Call &call) {
        return call.kind != Call::Connect ||
               (call.comm->clique == clique && call.device == currentDevice());
      }))
    return ncclInvalidUsage;
  *comm = new ncclComm{clique, rank, size, currentDevice()};
  (*comm)->sharesOnSplit = config->splitShare == 1;
  return submit({Call::Connect, *comm});
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key,
                           ncclComm_t *child, ncclConfig_t *) {
  *child = nullptr;
  return submit({.kind = Call::Split,
                 .comm = comm,
                 .count = size_t(color),
                 .peer = key,
                 .child = child});
}

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

/// The work reaches its streams only once a communicator has been polled.
ncclResult_t ncclGroupEnd() {
  if (--depth > 0)
    return ncclSuccess;
  std::map<uint64_t, std::vector<Call>> cliques;
  for (const Call &call : std::exchange(calls, {}))
    cliques[call.comm->clique].push_back(call);
  for (const auto &[id, clique] : cliques) {
    for (const Call &call : clique)
      call.comm->isBusy = true;
    clique.back().comm->start = [all = clique] { enqueue(all); };
  }
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  std::lock_guard lock(simulation().mutex);
  *state = std::exchange(comm->isBusy, false) ? ncclInProgress : comm->error;
  if (comm->start)
    std::exchange(comm->start, {})();
  if (comm->isDone && comm->isDone())
    comm->isDone = {};
  if (comm->isDone)
    *state = ncclInProgress;
  return ncclSuccess;
}

/// The real one works in the background, for longer than a short wait.
ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->isDone = [end = steady_clock::now() + 15ms] {
    return steady_clock::now() > end;
  };
  return submit({Call::Connect, comm});
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  hangUnder("destroy-hang");
  std::lock_guard lock(simulation().mutex);
  if (comm->stuck)
    return System::complain(ncclInvalidUsage,
                            "destroying a stuck communicator would hang");
  release(comm);
  return ncclSuccess;
}

/// It waits for the stuck work of other communicators too, even in a group.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  hangUnder("nccl-abort-hang");
  {
    std::lock_guard lock(simulation().mutex);
    // What was behind it then runs on results that were never written.
    if (comm->stuck) {
      *comm->stuck = {};
      simulation().poison = CUDA_ERROR_LAUNCH_FAILED;
      --stuckCount;
    }
    release(comm);
  }
  while (stuckCount > 0)
    std::this_thread::sleep_for(1ms);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(
      {Call::AllReduce, comm, from, to, count, type, operation, 0, stream});
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count,
                               ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t comm, cudaStream_t stream) {
  return submit(
      {Call::ReduceScatter, comm, from, to, count, type, operation, 0, stream});
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return submit(
      {Call::AllGather, comm, from, to, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return submit(
      {Call::Send, comm, from, nullptr, count, type, ncclSum, peer, stream});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return submit(
      {Call::Receive, comm, nullptr, to, count, type, ncclSum, peer, stream});
}
