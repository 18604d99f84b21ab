// What running an executable costs each device.

#ifndef WEFT_EXECUTABLE_SUMMARY_H
#define WEFT_EXECUTABLE_SUMMARY_H

#include "weft/Executable/Executable.h"

namespace weft {

struct Summary {
  /// Inputs, outputs, temporaries and, on a GPU, constants. An output written
  /// over an input counts once.
  int64_t peakBytes = 0;
  /// The temporaries alone.
  int64_t arenaBytes = 0;
  /// The temporaries that grow with the batch: not gradients or gathered
  /// weights.
  int64_t activationBytes = 0;
  /// What goes to other stages, and what collectives send if they run as rings.
  int64_t bytesSent = 0;
};

Summary summarize(const Executable &executable, int stage);

/// Each figure is the largest of the stages', but the arena is the fullest
/// one's.
Summary summarize(const Executable &executable);

/// The sizes of a stage's input or output buffers.
std::vector<int64_t> bufferSizes(const std::vector<Port> &ports, int stage);

/// The most microbatches that the stage has begun and not finished.
int64_t microbatchesHeld(const Executable &executable, int stage);

/// What the busiest device sends.
int64_t bytesSent(const CollectiveStep &step);
int64_t bytesSent(const Step &step);

/// How often each step runs. A while loop counts once, and of branches only the
/// one that sends the most.
std::vector<double> runCounts(const Executable &executable);
/// Counts can multiply past any integer.
inline int64_t saturate(double count) {
  return int64_t(std::min(count, 0x1p62));
}

/// "all-gather" and so on.
std::string toString(CollectiveStep::Kind kind);

/// The few largest temporaries, as in "4.00 MiB for matmul f32 ... at
/// a.cpp:3:9".
std::vector<std::string> largestTemporaries(const Executable &executable);

/// The GPU steps whose shape or dtype has no fast kernel, each with the reason
/// and its place.
std::vector<std::string> plainKernels(const Executable &executable);

/// A one-line description, such as "matmul f32 m=64 n=128 k=32".
std::string describe(const Executable &executable, const Step &step);
/// The same, for a GPU's step that runs as this routine of its plan.
std::string describe(const Executable &executable, const Step &step,
                     int64_t routine);

} // namespace weft

#endif // WEFT_EXECUTABLE_SUMMARY_H
