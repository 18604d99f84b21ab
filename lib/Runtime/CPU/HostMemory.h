// The memory behind CPU devices.

#ifndef WEFT_RUNTIME_CPU_HOSTMEMORY_H
#define WEFT_RUNTIME_CPU_HOSTMEMORY_H

#include "weft/Runtime/Backend.h"

#include <map>
#include <mutex>

namespace weft::cpu {

/// The bytes of memory that this process may use.
int64_t machineMemory();

/// Keeps large freed blocks, since fresh pages cost a fault each. It gives
/// them up as it takes new ones, so keeping them never raises the peak.
class HostMemory : public std::enable_shared_from_this<HostMemory> {
public:
  ~HostMemory();

  absl::StatusOr<std::unique_ptr<Buffer>> allocate(int64_t bytes);
  static bool holds(const Buffer &buffer);

private:
  class Block;

  void *take(int64_t bytes);
  void giveBack(void *address, int64_t bytes);

  std::mutex mutex;
  std::multimap<int64_t, void *> spare;
};

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_HOSTMEMORY_H
