// Resumes a run from its checkpoints, and saves it: now and then, at the end,
// and when it is told to stop.

#ifndef WEFT_TOOLS_WEFT_TRAIN_KEEPER_H
#define WEFT_TOOLS_WEFT_TRAIN_KEEPER_H

#include "Flags.h"
#include "weft/Checkpoint/Checkpoints.h"
#include "weft/Models/Trainer.h"

namespace weft::tools {

/// Without a folder, it does nothing.
class Keeper {
public:
  using State = models::Trainer::State;

  Keeper(const models::Trainer &trainer, const TrainSettings &settings,
         const Corpus &corpus);

  /// Nothing if the run is new.
  absl::StatusOr<std::optional<Restored<State>>> resume(const State &like);
  /// From here on, SIGTERM and SIGINT end the run after its step. Another, a
  /// second later, ends it at once.
  void catchSignals() const;
  /// An error if the run is to end here.
  absl::Status afterStep(int64_t step, const State &state);
  absl::Status wait();

  /// Refuses a state with a NaN or an infinity.
  absl::Status checkWorthKeeping(const State &state) const;

private:
  const models::Trainer &trainer;
  const TrainSettings &settings;
  /// The settings that no shape shows, and what the batches depend on besides
  /// the step.
  std::string design, order;
  std::optional<Checkpoints> checkpoints;
};

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_KEEPER_H
