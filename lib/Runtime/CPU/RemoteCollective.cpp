#include "RemoteCollective.h"

#include "Combine.h"
#include "Routine.h"
#include "weft/Support/Status.h"
#include "weft/Support/Strided.h"

#include <map>
#include <set>

namespace weft::cpu {

using Kind = CollectiveStep::Kind;

std::byte *Staging::take(int64_t bytes) {
  if (used == blocks.size())
    blocks.emplace_back();
  std::vector<std::byte> &block = blocks[used++];
  if (std::ssize(block) < bytes)
    block = std::vector<std::byte>(bytes);
  return block.data();
}

RemoteCollective::RemoteCollective(const CollectiveStep &step,
                                   DeviceRange local,
                                   const std::vector<int64_t> &members,
                                   Processes &processes, uint64_t topic,
                                   Staging &staging)
    : step(step), local(local), processes(processes), topic(topic),
      staging(staging),
      inbox(local.count, std::vector<const std::byte *>(sizeOf(step.axes))) {
  for (int64_t member : members)
    devices.push_back(local.first + member);
  std::set<Route> all;
  for (int64_t device : devices)
    for (int64_t position = 0; position < sizeOf(step.axes); ++position)
      for (int64_t peer = deviceAt(position, step.axes, device);
           Route route : {Route{peer, device}, {device, peer}})
        if (step.kind != Kind::Permute ||
            step.sourceFor(route.receiver) == positionOf(route.sender))
          all.insert(route);
  routes.assign(all.begin(), all.end());
}

bool RemoteCollective::isNeeded() const {
  return std::ranges::any_of(routes, [&](Route route) {
    return !local.holds(route.sender) || !local.holds(route.receiver);
  });
}

absl::Status RemoteCollective::deliver(Source source, Size size,
                                       bool isSameForAll) {
  std::vector<Processes::Message> sends, receives;
  std::map<Route, std::byte *> blocks;
  for (Route route : routes) {
    auto [sender, receiver] = route;
    auto [entry, isNew] = blocks.try_emplace(
        {sender, isSameForAll ? local.processOf(receiver) : receiver});
    std::byte *&block = entry->second;
    if (isNew) {
      block = local.holds(sender) ? source(route) : staging.take(size(route));
      if (!local.holds(sender))
        receives.push_back({local.processOf(sender), block, size(route)});
      else if (!local.holds(receiver))
        sends.push_back({local.processOf(receiver), block, size(route)});
    }
    if (local.holds(receiver))
      inbox[receiver - local.first][positionOf(sender)] = block;
  }
  return processes.exchange(topic, sends, receives);
}

void RemoteCollective::combineInbox(int64_t device, int64_t bytes,
                                    std::byte *out) const {
  const std::vector<const std::byte *> &terms = inbox[device - local.first];
  dispatch(step.operand.dtype, [&]<class T>(T) {
    combine(
        step.combiner, std::ssize(terms),
        [&](int64_t position) {
          return reinterpret_cast<const T *>(terms[position]);
        },
        bytes / int64_t(sizeof(T)), reinterpret_cast<T *>(out));
  });
}

/// Each device combines one share, and hands it to the others.
absl::Status RemoteCollective::allReduce() {
  auto startOf = [&](int64_t position) {
    return shareOf(step.operand.shape.elements(), position, sizeOf(step.axes))
               .first *
           byteWidth(step.operand.dtype);
  };
  auto shareIn = [&](int64_t holder, int index, int64_t owner) {
    return buffer(holder, index) + startOf(positionOf(owner));
  };
  auto bytesOf = [&](int64_t owner) {
    return startOf(positionOf(owner) + 1) - startOf(positionOf(owner));
  };

  WEFT_RETURN_IF_ERROR(
      deliver([&](Route r) { return shareIn(r.sender, 0, r.receiver); },
              [&](Route r) { return bytesOf(r.receiver); }, false));
  for (int64_t device : devices)
    combineInbox(device, bytesOf(device), shareIn(device, 1, device));
  staging.reset();
  WEFT_RETURN_IF_ERROR(
      deliver([&](Route r) { return shareIn(r.sender, 1, r.sender); },
              [&](Route r) { return bytesOf(r.sender); }, true));
  for (auto [sender, receiver] : routes)
    if (local.holds(receiver) && sender != receiver)
      std::copy_n(inbox[receiver - local.first][positionOf(sender)],
                  bytesOf(sender), shareIn(receiver, 1, sender));
  return absl::OkStatus();
}

absl::Status RemoteCollective::run(void *const *buffers) {
  table = buffers;
  staging.reset();
  if (step.operand.bytes() == 0)
    return absl::OkStatus();
  if (step.kind == Kind::AllReduce)
    return allReduce();

  int64_t ways = sizeOf(step.axes);
  bool splits = step.splitDim >= 0, joins = step.joinDim >= 0;
  TensorType sent = step.operand;
  if (splits)
    sent.shape =
        sent.shape.with(step.splitDim, sent.shape[step.splitDim] / ways);
  // A block is rows of bytes, which lie `ways` apart in the tensor that it is
  // cut from or joined into.
  auto rowsAt = [&](int dim) {
    int64_t rows =
        Shape(sent.shape.begin(), sent.shape.begin() + std::max(dim, 0))
            .elements();
    return Shape{rows, sent.bytes() / rows};
  };
  auto pack = [&](Route route) {
    Shape rows = rowsAt(step.splitDim);
    std::byte *first = buffer(route.sender, 0) +
                       (splits ? positionOf(route.receiver) * rows[1] : 0);
    if (rows[0] == 1)
      return first;
    std::byte *block = staging.take(sent.bytes());
    copyStrided(rows, 1, first, {ways * rows[1], 1}, block, rows.strides());
    return block;
  };
  WEFT_RETURN_IF_ERROR(
      deliver(pack, [&](Route) { return sent.bytes(); }, !splits));

  if (step.kind == Kind::ReduceScatter) {
    for (int64_t device : devices)
      combineInbox(device, sent.bytes(), buffer(device, 1));
    return absl::OkStatus();
  }
  Shape rows = rowsAt(step.joinDim);
  for (auto [sender, receiver] : routes)
    if (local.holds(receiver))
      copyStrided(rows, 1, inbox[receiver - local.first][positionOf(sender)],
                  rows.strides(),
                  buffer(receiver, 1) +
                      (joins ? positionOf(sender) * rows[1] : 0),
                  {ways * rows[1], 1});
  return absl::OkStatus();
}

} // namespace weft::cpu
