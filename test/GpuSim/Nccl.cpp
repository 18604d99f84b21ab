// The stand-in for NCCL, for one thread that drives every rank through groups.
//
// Nothing is buffered: a group's calls on one set of communicators are one
// piece of work that all their streams wait in, for ever if a call has no
// partner.

#include "Decode.h"
#include "System.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <nccl.h>
#include <set>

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
    const uint8_t *terms = call.at(call.from, part).read();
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
    const uint8_t *data =
        sums.empty() ? ranks[part].at(ranks[part].from).read() : sums.data();
    for (const Call &call : ranks)
      if (kind != Call::ReduceScatter || call.rank == part)
        std::memcpy(
            call.at(call.to, kind == Call::AllGather ? part : 0).write(), data,
            call.bytes());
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
    for (int i = 0; i < (isPair ? 2 : first.comm->size); ++i) {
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
        std::memcpy(party[1].at(party[1].to).write(),
                    party[0].at(party[0].from).read(), first.bytes());
      else if (first.kind != Call::Connect)
        runCollective(party);
    });
  }
  return actions;
}

void enqueue(const std::vector<Call> &clique) {
  System &s = simulation();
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
  static std::atomic<uint64_t> last;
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
