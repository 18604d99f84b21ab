// Packs buffers whose liveness is known into one block of memory.

#ifndef WEFT_TRANSFORMS_ARENALAYOUT_H
#define WEFT_TRANSFORMS_ARENALAYOUT_H

#include "absl/types/span.h"

#include <cstdint>
#include <vector>

namespace weft {

/// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first, last;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Uses first-fit decreasing, a greedy heuristic that may leave gaps. It places
/// the largest first, each at the lowest aligned offset that is free throughout
/// its life.
ArenaLayout layOutArena(absl::Span<const Lifetime> buffers);

/// What the buffers that are in use at the same step add up to, at most.
int64_t mostLiveBytes(absl::Span<const Lifetime> buffers);

} // namespace weft

#endif // WEFT_TRANSFORMS_ARENALAYOUT_H
