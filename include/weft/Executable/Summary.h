// What running an executable costs each device.

#ifndef WEFT_EXECUTABLE_SUMMARY_H
#define WEFT_EXECUTABLE_SUMMARY_H

#include "weft/Executable/Executable.h"

namespace weft {

struct Summary {
  /// Inputs, outputs, constants and temporaries. An output written over an
  /// input counts once.
  int64_t peakBytes = 0;
  /// The temporaries alone.
  int64_t arenaBytes = 0;
  /// What collectives send if they run as rings.
  int64_t bytesSent = 0;
};

Summary summarize(const Executable &executable);

/// A one-line description, such as "matmul f32 m=64 n=128 k=32".
std::string describe(const Executable &executable, const Step &step);

} // namespace weft

#endif // WEFT_EXECUTABLE_SUMMARY_H
