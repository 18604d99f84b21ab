#include "Memory.h"

#include <algorithm>

namespace gpusim {

const uint8_t *Bytes::read() const {
  if (std::find(isWritten, isWritten + size, 0) != isWritten + size)
    throw Fault("reads global memory that was never written");
  return data;
}

uint8_t *Bytes::write() const {
  std::fill_n(isWritten, size, 1);
  return data;
}

uint64_t Memory::allocate(int device, int64_t size) {
  // Aligned to 256 bytes, and to no more.
  uint64_t address = next + 256;
  next += (size / 4096 + 256) * 4096;
  allocations.emplace(
      address,
      Allocation{device,
                 size,
                 {static_cast<uint8_t *>(std::calloc(2, size)), std::free}});
  return address;
}

bool Memory::free(uint64_t address) { return allocations.erase(address) > 0; }

int64_t Memory::usedOn(int device) const {
  int64_t total = 0;
  for (const auto &[address, allocation] : allocations)
    total += allocation.device == device ? allocation.size : 0;
  return total;
}

Bytes Memory::find(int device, uint64_t address, int64_t size) const {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin() ||
      address + size > std::prev(after)->first + std::prev(after)->second.size)
    throw Fault("goes outside every allocation");
  const auto &[start, allocation] = *std::prev(after);
  if (allocation.device != device)
    throw Fault("touches the memory of another GPU");
  uint8_t *data = allocation.storage.get() + (address - start);
  return {data, data + allocation.size, size};
}

} // namespace gpusim
