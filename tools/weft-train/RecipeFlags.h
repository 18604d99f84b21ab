// The flags that say what is trained: the model, its precision and the
// optimizer.

#ifndef WEFT_TOOLS_WEFT_TRAIN_RECIPEFLAGS_H
#define WEFT_TOOLS_WEFT_TRAIN_RECIPEFLAGS_H

#include "Flags.h"

ABSL_DECLARE_FLAG(std::string, init_from);
ABSL_DECLARE_FLAG(int64_t, steps);
ABSL_DECLARE_FLAG(absl::optional<int64_t>, microbatches);
ABSL_DECLARE_FLAG(std::string, remat);

namespace weft::tools {

absl::StatusOr<models::Recipe> readRecipe();

/// The settings must have their model.
absl::Status readLora(TrainSettings &settings);

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_RECIPEFLAGS_H
