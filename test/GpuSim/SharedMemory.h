// A block's shared memory, which notices races.

#ifndef WEFT_TEST_GPUSIM_SHAREDMEMORY_H
#define WEFT_TEST_GPUSIM_SHAREDMEMORY_H

#include "Kernel.h"

namespace gpusim {

/// Two threads race if they touch one 4-byte word, one of them writes, and no
/// barrier of theirs lies between. The lanes of a warp are not assumed to run
/// in step.
class SharedMemory {
public:
  void reset(int64_t size);
  void syncBlock() { lastBarrier = ++clock; }
  void syncWarp(int warp) { lastWarpSync[warp] = ++clock; }

  /// If `mayBeUnwritten`, such bytes are NaNs of every float type rather than a
  /// fault.
  const uint8_t *read(int thread, uint32_t address, int size,
                      bool mayBeUnwritten = false);
  uint8_t *write(int thread, uint32_t address, int size);
  /// Until `land`, nothing may touch the bytes.
  void reserve(int thread, uint32_t address, int size);
  uint8_t *land(int thread, uint32_t address, int size);

private:
  struct Stamp {
    uint32_t time = 0;
    int thread = -1;
  };
  struct Word {
    /// `rival` is a reader that the last is not ordered after.
    Stamp writer, reader, rival;
    bool isInFlight = false;
  };

  bool isBefore(Stamp stamp, int thread) const {
    return stamp.time < lastBarrier || stamp.thread == thread ||
           (stamp.thread / 32 == thread / 32 &&
            stamp.time < lastWarpSync[thread / 32]);
  }
  template <class Visit>
  uint8_t *touch(int thread, uint32_t address, int size, Visit visit);

  std::vector<uint8_t> bytes;
  std::vector<Word> words;
  uint32_t clock = 1, lastBarrier = 1;
  std::array<uint32_t, 32> lastWarpSync{};
};

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_SHAREDMEMORY_H
