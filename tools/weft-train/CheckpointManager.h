// Resumes a run from its checkpoints, and saves it: now and then, at the end,
// and when it is told to stop.

#ifndef WEFT_TOOLS_WEFT_TRAIN_CHECKPOINTMANAGER_H
#define WEFT_TOOLS_WEFT_TRAIN_CHECKPOINTMANAGER_H

#include "RunRecord.h"
#include "weft/Checkpoint/Checkpoints.h"
#include "weft/Models/Trainer.h"

#include <csignal>

namespace weft::tools {

/// Keeps a reader that has gone, as head does, from killing a run that has
/// files to write. With checkpoints, that tells the run to stop.
void surviveClosedPipes(const TrainSettings &settings);

/// While it lives, a signal that would end a run with checkpoints tells it to
/// stop. A second SIGINT or SIGTERM, a second or more later, ends it at once.
class SignalCatcher {
public:
  explicit SignalCatcher(const TrainSettings &settings);
  ~SignalCatcher();
  SignalCatcher(const SignalCatcher &) = delete;
  SignalCatcher &operator=(const SignalCatcher &) = delete;

private:
  std::map<int, struct sigaction> replaced;
};

/// Without a folder, it does nothing.
class CheckpointManager {
public:
  using State = models::Trainer::State;

  CheckpointManager(const models::Trainer &trainer,
                    const TrainSettings &settings, const Corpus &corpus);

  /// Nothing if the run is new.
  absl::StatusOr<std::optional<Restored<State>>> resume(const State &like);
  /// Saves if that is due.
  absl::Status afterStep(int64_t step, const State &state);
  /// If any process has been told to stop, saves and returns an error.
  absl::Status stopIfTold(int64_t step, const State &state);
  /// Returns once this step is on the disk.
  absl::Status saveNow(int64_t step, const State &state);
  absl::Status wait();

  /// Refuses a state with a NaN or an infinity.
  absl::Status checkWorthKeeping(const State &state) const;

private:
  absl::Status save(int64_t step, const State &state);

  const models::Trainer &trainer;
  const TrainSettings &settings;
  RunRecord record;
  std::optional<Checkpoints> checkpoints;
  int64_t savedStep = -1;
};

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_CHECKPOINTMANAGER_H
