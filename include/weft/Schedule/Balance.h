// Cuts a chain of work into the chunks of a pipeline.

#ifndef WEFT_SCHEDULE_BALANCE_H
#define WEFT_SCHEDULE_BALANCE_H

#include "weft/Schedule/ScheduleTable.h"

#include "absl/types/span.h"

namespace weft {

/// A piece of a model, with its gradient, that no cut can pass through. Its
/// figures are those of one device and one microbatch.
struct Link {
  double seconds = 0;
  /// What sending would add to the chunks on either side of a cut before it.
  double cutSeconds = 0;
  /// Weights, their gradients and their state; and what the gradient keeps.
  double residentBytes = 0, activationBytes = 0;
  /// Weights that are already on a stage: that stage, and their bytes.
  std::vector<std::pair<int, double>> pins;
};

/// Returns the link that starts each chunk but the first, from among
/// `candidates`: enough of them, in order. Above all the stages fit in
/// `memoryBytes`, unless that is 0. Next, pinned weights stay where they are.
/// Last, the chunks take equally long.
std::vector<size_t> balance(absl::Span<const Link> chain,
                            std::vector<size_t> candidates,
                            const ScheduleTable &scheduleTable,
                            double memoryBytes);

} // namespace weft

#endif // WEFT_SCHEDULE_BALANCE_H
