// Lets a caller stop a long compile or run, as at Ctrl-C.

#ifndef WEFT_SUPPORT_INTERRUPTION_H
#define WEFT_SUPPORT_INTERRUPTION_H

#include "absl/status/status.h"

#include <chrono>
#include <functional>

namespace weft {

/// While it lives, this thread's compiles and runs ask `wantsStop` about every
/// 50 ms: between passes, between a CPU's kernels, and at each branch or
/// iteration that a GPU waits for. Once it says yes they fail with Cancelled,
/// and what was donated to a run that had begun is gone.
class Interruption {
public:
  explicit Interruption(std::function<bool()> wantsStop);
  ~Interruption();
  Interruption(const Interruption &) = delete;
  Interruption &operator=(const Interruption &) = delete;

  /// Cancelled if this thread is to stop.
  static absl::Status check();

private:
  std::function<bool()> wantsStop;
  std::chrono::steady_clock::time_point due;
  bool hasStopped = false;
  Interruption *outer;
};

} // namespace weft

#endif // WEFT_SUPPORT_INTERRUPTION_H
