// The stand-in for NCCL, for one thread that drives every rank through groups.
//
// Nothing is buffered: a group's calls on one set of communicators are one
// piece of work that all their streams wait in, for ever if a call has no
// partner. Ranks in other processes get each other's calls and operands through
// files.

#include "Decode.h"
#include "System.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nccl.h>
#include <set>
#include <thread>
#include <unistd.h>

using namespace gpusim;

// NOLINTNEXTLINE(readability-identifier-naming): nccl.h names it.
struct ncclComm {
  uint64_t clique;
  int rank, size, device;
  /// It answers ncclInProgress once, and only then runs `start`.
  bool isBusy = false;
  std::function<void()> start;
  ncclResult_t error = ncclSuccess;
  std::shared_ptr<Work> stuck;
  bool spansProcesses = false;
  int64_t groups = 0;
};

namespace {

struct Call {
  enum Kind : uint8_t {
    Connect,
    AllReduce,
    ReduceScatter,
    AllGather,
    Send,
    Receive
  } kind;
  ncclComm_t comm;
  const void *from = nullptr;
  void *to = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t operation = ncclSum;
  int peer = 0;
  CUstream stream = nullptr;
  /// The communicator may be gone when the work runs.
  uint64_t clique = comm->clique;
  int rank = comm->rank, device = comm->device;

  int size = comm->size;
  /// The operand of a call that another process made.
  std::shared_ptr<std::string> remote;

  int64_t width() const {
    return type == ncclInt8 || type == ncclUint8                            ? 1
           : type == ncclFloat16 || type == ncclBfloat16                    ? 2
           : type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4
                                                                            : 8;
  }
  int64_t bytes() const { return int64_t(count) * width(); }
  /// The `part`-th run of `count` elements.
  Bytes at(const void *start, int64_t part = 0) const {
    return simulation().memory.find(
        device, reinterpret_cast<uint64_t>(start) + part * bytes(), bytes());
  }
  const uint8_t *operand(int64_t part = 0) const {
    return remote ? reinterpret_cast<uint8_t *>(remote->data()) + part * bytes()
                  : at(from, part).read();
  }
  void receive(const uint8_t *data, int64_t part = 0) const {
    if (!remote)
      std::memcpy(at(to, part).write(), data, bytes());
  }
};

thread_local int depth = 0;
thread_local std::vector<Call> calls;

/// As the real kernels: 16-bit sums round at each step, and a NaN loses.
template <class T>
T apply(ncclRedOp_t operation, T a, T b) {
  if (operation == ncclSum || operation == ncclProd)
    return operation == ncclSum ? a + b : a * b;
  return std::isnan(a) || (operation == ncclMax ? b > a : b < a) ? b : a;
}

uint64_t combine(const Call &call, uint64_t a, uint64_t b) {
  ncclRedOp_t op = call.operation;
  if (char kind = call.type == ncclFloat16 ? 'h' : 'n'; call.width() == 2)
    return encodeHalf(kind,
                      apply(op, decodeHalf(kind, a), decodeHalf(kind, b)));
  if (call.type == ncclFloat32)
    return std::bit_cast<uint32_t>(apply(op, std::bit_cast<float>(uint32_t(a)),
                                         std::bit_cast<float>(uint32_t(b))));
  if (call.type == ncclFloat64)
    return std::bit_cast<uint64_t>(
        apply(op, std::bit_cast<double>(a), std::bit_cast<double>(b)));
  Type type{'s', int(8 * call.width())};
  if ((call.type == ncclInt8 || call.type == ncclInt32 ||
       call.type == ncclInt64) &&
      (op == ncclMax || op == ncclMin))
    return apply(op, int64_t(type.extend(a)), int64_t(type.extend(b)));
  return apply(op, a, b);
}

/// Each communicator has a ring of its own.
std::vector<uint8_t> reducePart(const std::vector<Call> &ranks, int part) {
  std::vector<uint8_t> sums;
  for (size_t i = 1; i <= ranks.size(); ++i) {
    const Call &call = ranks[(ranks[0].clique + part + i) % ranks.size()];
    const uint8_t *terms = call.operand(part);
    if (i == 1)
      sums.assign(terms, terms + call.bytes());
    for (int64_t at = 0; i > 1 && at < call.bytes(); at += call.width()) {
      uint64_t a = 0, b = 0;
      std::memcpy(&a, &sums[at], call.width());
      std::memcpy(&b, terms + at, call.width());
      a = combine(call, a, b);
      std::memcpy(&sums[at], &a, call.width());
    }
  }
  return sums;
}

void runCollective(const std::vector<Call> &ranks) {
  Call::Kind kind = ranks[0].kind;
  for (int part = 0; part < (kind == Call::AllReduce ? 1 : std::ssize(ranks));
       ++part) {
    std::vector<uint8_t> sums = kind == Call::AllGather
                                    ? std::vector<uint8_t>()
                                    : reducePart(ranks, part);
    const uint8_t *data = sums.empty() ? ranks[part].operand() : sums.data();
    for (const Call &call : ranks)
      if (kind != Call::ReduceScatter || call.rank == part)
        call.receive(data, kind == Call::AllGather ? part : 0);
  }
}

/// Pairs up the calls of one clique, in each rank's order. Empty if one is
/// left.
std::vector<std::function<void()>> match(std::vector<Call> left) {
  std::vector<std::function<void()>> actions;
  while (!left.empty()) {
    Call first = left[0];
    bool isPair = first.kind >= Call::Send;
    std::vector<Call> party;
    for (int i = 0; i < (isPair ? 2 : first.size); ++i) {
      bool isFirst = (i == 0) == (first.kind == Call::Send);
      auto found = std::ranges::find_if(left, [&](const Call &call) {
        return isPair ? call.kind == (i == 0 ? Call::Send : Call::Receive) &&
                            call.rank == (isFirst ? first.rank : first.peer) &&
                            call.peer == (isFirst ? first.peer : first.rank)
                      : call.rank == i && call.kind < Call::Send;
      });
      if (found == left.end() || found->count != first.count ||
          found->type != first.type || found->operation != first.operation ||
          (!isPair && found->kind != first.kind))
        return System::complain(decltype(actions)(),
                                "NCCL's ranks made different calls");
      party.push_back(*found);
      left.erase(found);
    }
    actions.emplace_back([=] {
      if (isPair)
        party[1].receive(party[0].operand());
      else if (first.kind != Call::Connect)
        runCollective(party);
    });
  }
  return actions;
}

/// One group's calls on a clique that spans processes.
class Meeting {
public:
  Meeting(std::vector<Call> own, int64_t group)
      : all(std::move(own)), group(group) {}

  /// Call it once the operands are computed.
  bool isComplete() {
    if (heard.empty())
      post();
    for (int rank = 0; rank < all[0].size; ++rank)
      if (std::ifstream file(pathOf(group, rank), std::ios::binary);
          !heard.contains(rank) && file)
        hear(rank, file);
    return std::ssize(heard) == all[0].size;
  }
  void run() const {
    for (const std::function<void()> &action : match(all))
      action();
  }

private:
  using Fields = std::array<int64_t, 6>;

  std::string pathOf(int64_t number, int rank) const {
    const char *folder = std::getenv("GPUSIM_FOLDER");
    return std::string(folder ? folder : ".") + "/nccl-" +
           std::to_string(all[0].clique) + "-" + std::to_string(number) + "-" +
           std::to_string(rank);
  }

  void post() {
    std::map<int, std::string> files;
    for (const Call &call : all) {
      int64_t parts = call.kind == Call::ReduceScatter
                          ? call.size
                          : call.kind != Call::Receive;
      Fields fields = {call.kind, int64_t(call.count),
                       call.type, call.operation,
                       call.peer, parts * call.bytes()};
      std::string &text = files[call.rank].append(
          reinterpret_cast<char *>(fields.data()), sizeof fields);
      for (int64_t part = 0; part < parts; ++part)
        text.append(reinterpret_cast<const char *>(call.operand(part)),
                    call.bytes());
    }
    for (const auto &[rank, text] : files) {
      std::string path = pathOf(group, rank);
      std::ofstream(path + ".new", std::ios::binary) << text;
      std::filesystem::rename(path + ".new", path);
      // All have read that one, or the last meeting could not have ended.
      std::filesystem::remove(pathOf(group - 2, rank));
      heard.insert(rank);
    }
  }

  void hear(int rank, std::ifstream &file) {
    heard.insert(rank);
    for (Fields fields;
         file.read(reinterpret_cast<char *>(fields.data()), sizeof fields);) {
      Call call = all[0];
      call.kind = Call::Kind(fields[0]);
      call.count = fields[1];
      call.type = ncclDataType_t(fields[2]);
      call.operation = ncclRedOp_t(fields[3]);
      call.peer = int(fields[4]);
      call.rank = rank;
      call.remote = std::make_shared<std::string>(fields[5], '\0');
      file.read(call.remote->data(), fields[5]);
      all.push_back(call);
    }
  }

  std::vector<Call> all;
  int64_t group;
  std::set<int> heard;
};

/// Other processes cannot make this one's lazy streams run, so it goes to the
/// meeting now.
void enqueueMeeting(const std::vector<Call> &clique) {
  using namespace std::chrono;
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

  bool breaks =
      !streams.empty() && ++s.collectives == 3 && s.fault.starts_with("nccl-");
  work->isStuck = breaks || actions.empty();
  if (work->isStuck)
    clique.back().comm->stuck = work;
  if (actions.empty() && streams.empty())
    clique.back().comm->error = ncclInvalidUsage;
  if (breaks && s.fault == "nccl-error")
    clique.back().comm->error = ncclRemoteError;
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
             : "invalid usage";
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
  return submit({Call::Connect, *comm});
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
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return submit({Call::Connect, comm});
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->stuck)
    return System::complain(ncclInvalidUsage,
                            "destroying a stuck communicator would hang");
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  std::lock_guard lock(simulation().mutex);
  if (depth == 0)
    return System::complain(
        ncclInvalidUsage,
        "an abort outside a group may wait for a stuck kernel");
  // What was behind it then runs on results that were never written.
  if (comm->stuck) {
    *comm->stuck = {};
    simulation().poison = CUDA_ERROR_LAUNCH_FAILED;
  }
  delete comm;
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
