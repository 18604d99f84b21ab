// When the steps of an executable ran.

#ifndef WEFT_EXECUTABLE_TIMELINE_H
#define WEFT_EXECUTABLE_TIMELINE_H

#include "weft/Executable/Executable.h"

namespace weft {

/// The devices that a process has of a stage do each step together.
struct StepTime {
  int64_t step = 0;
  /// In nanoseconds, of the system's clock.
  int64_t start = 0, length = 0;
  /// On a GPU: which of its plan's routines the autotuner chose.
  int64_t routine = 0;
};

/// JSON that Perfetto opens, with a row for each device. `times` has a list for
/// each process.
std::string perfettoTrace(const Executable &executable,
                          const std::vector<std::vector<StepTime>> &times);

} // namespace weft

#endif // WEFT_EXECUTABLE_TIMELINE_H
