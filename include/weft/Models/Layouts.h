// The layout search, for the ready-made models.

#ifndef WEFT_MODELS_LAYOUTS_H
#define WEFT_MODELS_LAYOUTS_H

#include "weft/Models/Presets.h"
#include "weft/Search/LayoutSearch.h"

namespace weft::models {

/// Ranks the layouts of a Trainer's step. The recipe gives the search its batch
/// and layers, but not its microbatches or remat. The axes are by default all
/// those of withStandardAxes, which `options` must not have been through.
absl::StatusOr<Ranking> searchLayouts(const Recipe &recipe,
                                      const JitOptions &options,
                                      SearchOptions search);

/// Readies the two for Trainer::create, withStandardAxes included. Axes of size
/// 1 are left out of the mesh, and of the optimizer state's axes.
absl::Status applyLayout(const ParallelConfig &layout, Recipe &recipe,
                         JitOptions &options);

} // namespace weft::models

#endif // WEFT_MODELS_LAYOUTS_H
