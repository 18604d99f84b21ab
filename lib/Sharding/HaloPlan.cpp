#include "weft/Sharding/HaloPlan.h"

#include <algorithm>
#include <map>
#include <optional>

namespace weft {

int64_t fanOut(const std::vector<int64_t> &sources) {
  std::vector<int64_t> receivers(sources.size());
  int64_t most = 0;
  for (int64_t position = 0; position < std::ssize(sources); ++position)
    if (sources[position] != position)
      most = std::max(most, ++receivers[sources[position]]);
  return most;
}

std::vector<int64_t> rotation(int64_t ways, int64_t by) {
  std::vector<int64_t> sources(ways);
  for (int64_t position = 0; position < ways; ++position)
    sources[position] = (position - by % ways + ways) % ways;
  return sources;
}

/// Puts into one transfer the parts that come from equally far away or, if not
/// `byDistance`, that are equally far into their windows. Gives up past `limit`
/// transfers.
static std::optional<std::vector<Transfer>> group(const SplitDim &dim,
                                                  const Window &window,
                                                  bool byDistance,
                                                  size_t limit) {
  std::map<int64_t, Transfer> groups;
  for (int64_t position = 0; position < dim.ways; ++position) {
    int64_t begin = std::max<int64_t>(window.startAt(position), 0),
            end = std::min(window.startAt(position) + window.width, dim.size);
    for (int64_t count = 0; begin < end; ++count) {
      int64_t source = begin / dim.shard, start = begin % dim.shard;
      int64_t stop = std::min(start + end - begin, dim.shard);
      auto [entry, isNew] =
          groups.try_emplace(byDistance ? source - position : count);
      Transfer &transfer = entry->second;
      if (groups.size() > limit)
        return std::nullopt;
      if (isNew)
        transfer = {start, 0, rotation(dim.ways, 0)};
      int64_t last = std::max(transfer.start + transfer.length, stop);
      transfer.start = std::min(transfer.start, start);
      transfer.length = last - transfer.start;
      transfer.sources[position] = source;
      begin += stop - start;
    }
  }
  std::vector<Transfer> transfers;
  transfers.reserve(groups.size());
  for (auto &[key, transfer] : groups)
    transfers.push_back(std::move(transfer));
  return transfers;
}

static int64_t elementsSent(const std::vector<Transfer> &transfers) {
  int64_t sent = 0;
  for (const Transfer &transfer : transfers)
    sent += transfer.length * fanOut(transfer.sources);
  return sent;
}

std::vector<Transfer> planWindows(const SplitDim &dim, const Window &window) {
  std::vector fewest =
      group(dim, window, false, SIZE_MAX).value_or(std::vector<Transfer>());
  std::optional halos = group(dim, window, true, fewest.size() + 2);
  return halos && elementsSent(*halos) < elementsSent(fewest) ? *halos : fewest;
}

} // namespace weft
