// Checks all that a run will write, before its first step.

#ifndef WEFT_TOOLS_WEFT_TRAIN_OUTPUTS_H
#define WEFT_TOOLS_WEFT_TRAIN_OUTPUTS_H

#include "Flags.h"

namespace weft::tools {

/// Creates the folders of the checkpoints and the export. No output may replace
/// an input or another output, except that the export may replace the model
/// that the run starts from.
absl::Status prepareOutputs(const TrainSettings &settings,
                            const std::optional<Corpus> &corpus);

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_OUTPUTS_H
