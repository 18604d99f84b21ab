#include "weft/Transforms/ArenaLayout.h"

#include "weft/Executable/Executable.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace weft {

ArenaLayout layOutArena(absl::Span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t i) { return std::pair(-buffers[i].bytes, i); });

  struct Placed {
    int64_t start, end;
    int first, last;
  };
  std::vector<Placed> placed; // By start.
  ArenaLayout layout{std::vector<int64_t>(buffers.size())};
  for (size_t i : order) {
    constexpr int64_t Unit = Executable::Alignment;
    auto [bytes, first, last] = buffers[i];
    int64_t size = (bytes + Unit - 1) / Unit * Unit, start = 0;
    for (const Placed &other : placed) {
      if (other.start >= start + size)
        break;
      if (other.first <= last && first <= other.last)
        start = std::max(start, other.end);
    }
    placed.insert(std::ranges::upper_bound(placed, start, {}, &Placed::start),
                  {start, start + size, first, last});
    layout.offsets[i] = start;
    layout.bytes = std::max(layout.bytes, start + size);
  }
  return layout;
}

int64_t mostLiveBytes(absl::Span<const Lifetime> buffers) {
  std::map<int, int64_t> changes;
  for (auto [bytes, first, last] : buffers) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  int64_t live = 0, most = 0;
  for (auto [step, change] : changes)
    most = std::max(most, live += change);
  return most;
}

} // namespace weft
