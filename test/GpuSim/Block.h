// The state that instructions work on.

#ifndef WEFT_TEST_GPUSIM_BLOCK_H
#define WEFT_TEST_GPUSIM_BLOCK_H

#include "Launch.h"
#include "SharedMemory.h"

#include <bit>

namespace gpusim {

/// Where the other spaces lie among generic addresses.
constexpr uint64_t SharedWindow = uint64_t(1) << 32,
                   LocalWindow = uint64_t(2) << 32,
                   TableWindow = uint64_t(3) << 32;
/// A pointer parameter carries its number from this bit up, so that an access
/// is checked against the buffer that it came from, even inside an arena.
constexpr int TagShift = 48;

struct Block {
  const Kernel &kernel;
  const Launch &launch;
  Memory &memory;
  Counts &counts;
  std::vector<uint8_t> parameters, local;
  struct Buffer {
    uint64_t address;
    Bytes bytes;
    /// Reading back what the launch itself has written does not count.
    bool wasRead = false, wasWritten = false;
  };
  /// One for each tag from 1 on.
  std::vector<Buffer> buffers;
  SharedMemory shared;
};

struct Warp {
  /// Lanes that are at the same instruction.
  struct Path {
    int next;
    uint32_t lanes;
  };
  /// A cp.async that has not been waited for.
  struct Copy {
    uint32_t to;
    int size, sourceSize;
    const uint8_t *from;
    int group;
  };

  Lanes &operator[](int slot) { return slots[slot]; }
  void write(int slot, const Lanes &values) {
    if (active == ~0U)
      slots[slot] = values;
    else
      forEachLane([&](int l) { slots[slot][l] = values[l]; });
  }
  template <class Body>
  void forEachLane(Body body) {
    for (uint32_t left = active; left != 0; left &= left - 1)
      body(lane = std::countr_zero(left));
  }
  int thread() const { return 32 * number + lane; }

  Block &block;
  int number;
  Lanes *slots;
  std::vector<Path> paths;
  /// The lanes that have not exited, and those that run this instruction.
  uint32_t live = 0, active = 0;
  /// The one being served.
  int lane = 0;
  std::array<std::vector<Copy>, 32> copies;
  std::array<int, 32> commits{};
};

/// Counts each part of the warp whose accesses of `size` bytes collide in a
/// bank.
void countConflicts(Warp &warp, const Lanes &addresses, int64_t offset,
                    int size, uint32_t lanes);

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_BLOCK_H
