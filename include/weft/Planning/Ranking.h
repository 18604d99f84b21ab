// Ways to lay a step on a machine, from the fastest down.

#ifndef WEFT_PLANNING_RANKING_H
#define WEFT_PLANNING_RANKING_H

#include "weft/Planning/Plan.h"

#include <functional>

namespace weft {

/// The choices that change a step's time and memory, but not its results.
struct ParallelConfig {
  Mesh mesh;
  int64_t microbatches = 1;
  /// Whether each layer is computed again for its gradient.
  bool remat = false;

  bool operator==(const ParallelConfig &) const = default;
};
/// Its name in version 0.1.
using Layout = ParallelConfig;

/// Without the axes of size 1. One device keeps its first axis.
Mesh withoutUnitAxes(const Mesh &mesh);

/// "fsdp=8,stage=2 with 4 microbatches and remat"
std::string toString(const ParallelConfig &layout);

struct Ranking {
  struct Entry {
    ParallelConfig layout;
    /// The plan of the whole step. It has a prediction, and it fits.
    Plan plan;
    /// Why it has this place.
    std::string reason;
  };
  /// Never empty. The first has the least predicted time.
  std::vector<Entry> best;

  /// How many layouts there were, and how many of them were planned in full.
  int64_t candidates = 0, planned = 0;
  /// Why the others are not listed. Each counts once, so a slower one may be
  /// too large as well.
  int64_t slower = 0, tooLarge = 0, refused = 0;
  /// The simplest that was refused, such as for a size that does not divide.
  ParallelConfig firstRefused;
  absl::Status refusal;
};

/// Where the time of the fastest layout goes, besides its arithmetic.
std::string whyFirst(const Ranking::Entry &first);
/// What `entry` loses its time to against the faster `first`, and how their
/// memory differs.
std::string whySlower(const Ranking::Entry &entry, const Ranking::Entry &first);

/// A row for each listed layout, and what became of the others. `name` writes
/// a layout in place of toString.
std::string briefReport(
    const Ranking &ranking,
    const std::function<std::string(const ParallelConfig &)> &name = {});

} // namespace weft

#endif // WEFT_PLANNING_RANKING_H
