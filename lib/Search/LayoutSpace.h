// Lists the layouts that a search chooses from.

#ifndef WEFT_SEARCH_LAYOUTSPACE_H
#define WEFT_SEARCH_LAYOUTSPACE_H

#include "weft/Search/LayoutSearch.h"

namespace weft::detail {

/// A layout, and how the step would run on it.
struct Arrangement {
  ParallelConfig layout;
  int64_t stages = 1, chunksPerStage = 1;
  /// The microbatches that would really run: a device has only so many
  /// examples.
  int64_t microbatches = 1;
  /// Set if that is known without planning.
  absl::Status refusal;
  /// The least that its schedule idles, as a part of what 1F1B does.
  double bubbleShare = 1;
  AxisNames batchAxes;
  bool padsBatch = false;
};

/// The candidates of one mesh are neighbours: first without remat, and by
/// rising microbatches. Meshes with larger early axes come first.
absl::StatusOr<std::vector<Arrangement>>
listLayouts(const JitOptions &options, const SearchOptions &search);

/// Those of one mesh.
void addLayouts(const Mesh &mesh, const JitOptions &options,
                const SearchOptions &search, std::vector<Arrangement> &all);

/// `mesh`, in which the axes that `order` has too trade places to follow it.
Mesh inOrderOf(const Mesh &mesh, const Mesh &order);

/// Less for the simpler of two layouts.
std::array<int64_t, 4> complexityOf(const Arrangement &arrangement);

} // namespace weft::detail

#endif // WEFT_SEARCH_LAYOUTSPACE_H
