// A collective whose devices lie in several processes.
//
// It is made of plain messages, not of MPI's own collectives, so that sums have
// the order and the bits that they have in one process.

#ifndef WEFT_RUNTIME_CPU_REMOTECOLLECTIVE_H
#define WEFT_RUNTIME_CPU_REMOTECOLLECTIVE_H

#include "weft/Executable/Step.h"
#include "weft/Runtime/Processes.h"

#include "absl/functional/function_ref.h"

#include <deque>

namespace weft::cpu {

/// Memory for what is in transit, kept from one collective to the next.
class Staging {
public:
  std::byte *take(int64_t bytes);
  void reset() { used = 0; }

private:
  std::deque<std::vector<std::byte>> blocks;
  size_t used = 0;
};

class RemoteCollective {
public:
  /// `members` are the devices of `local` that run the step, numbered from 0.
  RemoteCollective(const CollectiveStep &step, DeviceRange local,
                   const std::vector<int64_t> &members, Processes &processes,
                   uint64_t topic, Staging &staging);

  /// False if this process's devices exchange only among themselves.
  bool isNeeded() const;
  /// `buffers` has the operand and the result of each local device.
  absl::Status run(void *const *buffers);

private:
  struct Route {
    int64_t sender, receiver;
    auto operator<=>(const Route &) const = default;
  };
  /// Where a local sender has what it sends, and how much any sender sends.
  using Source = absl::FunctionRef<std::byte *(Route)>;
  using Size = absl::FunctionRef<int64_t(Route)>;

  /// Fills `inbox`. With `isSameForAll`, a process gets one copy for all its
  /// devices.
  absl::Status deliver(Source source, Size size, bool isSameForAll);
  void combineInbox(int64_t device, int64_t bytes, std::byte *out) const;
  absl::Status allReduce();
  int64_t positionOf(int64_t device) const {
    return weft::positionOf(device, step.axes);
  }
  std::byte *buffer(int64_t device, int index) const {
    return static_cast<std::byte *>(table[2 * (device - local.first) + index]);
  }

  const CollectiveStep &step;
  DeviceRange local;
  /// The members, by their numbers in the mesh.
  std::vector<int64_t> devices;
  Processes &processes;
  uint64_t topic;
  Staging &staging;
  /// The routes with an end here, in an order that both ends know.
  std::vector<Route> routes;
  /// For each local device, what arrived from each position.
  std::vector<std::vector<const std::byte *>> inbox;
  void *const *table = nullptr;
};

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_REMOTECOLLECTIVE_H
