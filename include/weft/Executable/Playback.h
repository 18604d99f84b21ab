// Plays the tasks of all stages against each other.
//
// No send is buffered: a message moves once both its ends have been reached,
// and neither stage goes on before that. What finishes here therefore cannot
// deadlock on any transport.

#ifndef WEFT_EXECUTABLE_PLAYBACK_H
#define WEFT_EXECUTABLE_PLAYBACK_H

#include "weft/Executable/Executable.h"

#include "absl/functional/function_ref.h"

namespace weft {

/// A task that computes, or a message between two stages.
struct Event {
  /// The one that works or sends.
  int stage = 0;
  ScheduleTask turn;
  /// The task that receives, if it is a message.
  std::optional<ScheduleTask> receipt;
  double start = 0, end = 0;
};

/// Whether the task is a send or a receive.
bool isExchange(const Executable &executable, const ScheduleTask &task);

/// The events by their start, messages first. `duration` is asked of work and
/// of sends. Fails if a send meets no receive of its tick, microbatch and
/// sizes, or if stages wait for each other for ever.
absl::StatusOr<std::vector<Event>>
play(const Executable &executable,
     absl::FunctionRef<double(const ScheduleTask &)> duration);

/// Only the verdict of `play`.
absl::Status checkExchanges(const Executable &executable);

} // namespace weft

#endif // WEFT_EXECUTABLE_PLAYBACK_H
