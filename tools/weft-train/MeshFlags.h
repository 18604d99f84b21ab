// The flags that say how the step is compiled and laid out on the devices.

#ifndef WEFT_TOOLS_WEFT_TRAIN_MESHFLAGS_H
#define WEFT_TOOLS_WEFT_TRAIN_MESHFLAGS_H

#include "Flags.h"

ABSL_DECLARE_FLAG(std::string, shardings);
ABSL_DECLARE_FLAG(std::string, mesh);
ABSL_DECLARE_FLAG(absl::optional<int>, layouts);
ABSL_DECLARE_FLAG(bool, exhaustive);
ABSL_DECLARE_FLAG(std::string, topology);

namespace weft::tools {

absl::StatusOr<JitOptions> readOptions(const models::Recipe &recipe);

bool searchesLayouts();
/// The settings must have their recipe, options and topology.
SearchOptions readSearch(const TrainSettings &settings);

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_MESHFLAGS_H
