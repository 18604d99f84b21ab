#include "NcclCalls.h"

#include "Decode.h"

#include <algorithm>
#include <cmath>

namespace gpusim {
namespace {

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

} // namespace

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

} // namespace gpusim
