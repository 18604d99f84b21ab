// Runs a kernel on the host.

#ifndef WEFT_TEST_GPUSIM_LAUNCH_H
#define WEFT_TEST_GPUSIM_LAUNCH_H

#include "Memory.h"

namespace gpusim {

/// They catch regressions, and say nothing of speed.
struct Counts {
  int64_t mmas = 0, bankConflicts = 0, atomics = 0;
  /// Of global memory, by one thread each: all, and those of 16 bytes.
  int64_t accesses = 0, wideAccesses = 0;
};

struct Launch {
  std::array<uint32_t, 3> grid = {1, 1, 1}, block = {1, 1, 1};
  int64_t sharedBytes = 0;
  std::vector<uint8_t> parameters;
  int device = 0;
  /// Decides the order of blocks and of warps.
  uint32_t seed = 0;
  /// Stands for tensor cores that do not work as the kernels expect.
  bool breaksMma = false;
};

/// Throws a Fault that names the kernel, line, block and thread.
void run(const Kernel &kernel, const Launch &launch, Memory &memory,
         Counts &counts);

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_LAUNCH_H
