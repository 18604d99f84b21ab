// weft-train's flags, as values.

#ifndef WEFT_TOOLS_WEFT_TRAIN_FLAGS_H
#define WEFT_TOOLS_WEFT_TRAIN_FLAGS_H

#include "weft/Models/Trainer.h"

namespace weft::tools {

struct TrainSettings {
  models::Recipe recipe;
  JitOptions options;
  std::string data, metrics, report, emitIR, profile;
  int64_t evalEvery = 0, sample = 0;
  bool dryRun = false;
  std::optional<Topology> topology;
};

absl::StatusOr<TrainSettings> readFlags();

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_FLAGS_H
