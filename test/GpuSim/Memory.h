// The memory of all simulated GPUs.

#ifndef WEFT_TEST_GPUSIM_MEMORY_H
#define WEFT_TEST_GPUSIM_MEMORY_H

#include "Kernel.h"

#include <map>
#include <memory>

namespace gpusim {

/// Bytes on a GPU, and for each whether it has been written.
struct Bytes {
  uint8_t *data = nullptr, *isWritten = nullptr;
  int64_t size = 0;

  /// Faults if any has never been written.
  const uint8_t *read() const;
  uint8_t *write() const;
};

/// Addresses are not canonical on the host, which cannot follow them. They are
/// never used twice, and have gaps between allocations.
class Memory {
public:
  uint64_t allocate(int device, int64_t size);
  /// False if no allocation starts there.
  bool free(uint64_t address);
  int64_t usedOn(int device) const;

  /// Faults unless they lie in one allocation on `device`.
  Bytes find(int device, uint64_t address, int64_t size) const;

private:
  struct Allocation {
    int device;
    int64_t size;
    /// The data, and then the flags. Pages that are never touched cost nothing.
    std::unique_ptr<uint8_t, decltype(&std::free)> storage;
  };

  std::map<uint64_t, Allocation> allocations;
  uint64_t next = uint64_t(1) << 47;
};

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_MEMORY_H
