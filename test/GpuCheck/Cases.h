// What tools/gpu-check runs on real GPUs.

#ifndef WEFT_TEST_GPUCHECK_CASES_H
#define WEFT_TEST_GPUCHECK_CASES_H

#include "weft/weft.h"

namespace weft::tools {

struct HardwareCase {
  std::string name;
  Executable executable;
  /// For a check: the CPU's results, and how far from them the GPU's may be,
  /// relative to each one's largest element.
  NamedTensors inputs, expected;
  double tolerance = 0;
  /// For a timing, whose name gives its sizes to the peer.
  double flops = 0;
};

/// If `isSmall`, one of each kind, at a size for the simulator.
absl::StatusOr<std::vector<HardwareCase>> hardwareCases(bool isSmall);

} // namespace weft::tools

#endif // WEFT_TEST_GPUCHECK_CASES_H
