#include "weft/Hardware/DeviceAssignment.h"

#include <algorithm>
#include <numeric>

namespace weft {

int64_t DeviceAssignment::takenOf(int level) const {
  int64_t taken = 1;
  for (const Piece &piece : all)
    taken *= piece.level == level ? piece.axis.size : 1;
  return taken;
}

void DeviceAssignment::extend(Axis axis, int level,
                              std::vector<DeviceAssignment> &options) const {
  if (axis.size == 1)
    return options.push_back(*this);
  if (level < 0)
    return;
  int64_t taken = takenOf(level),
          most = std::gcd(axis.size, levels[level].size / taken);
  for (int64_t size = most; size >= 1; --size) {
    if (most % size != 0)
      continue;
    DeviceAssignment next = *this;
    if (size > 1)
      next.all.push_back({{axis.meshAxis, axis.stride, size}, level, taken});
    next.extend({axis.meshAxis, axis.stride * size, axis.size / size},
                level - 1, options);
  }
}

DeviceAssignment DeviceAssignment::choose(const Topology &topology,
                                          const Mesh &mesh,
                                          absl::Span<const Traffic> traffic) {
  constexpr size_t Kept = 32;
  Axes axes = allAxes(mesh);
  std::ranges::sort(axes, {}, [&](const Axis &axis) {
    double bytes = 0;
    for (const Traffic &flow : traffic)
      bytes += overlap({axis}, flow.axes) ? flow.bytes : 0;
    return std::pair(-bytes, axis.stride);
  });
  // The busiest axis chooses first, and the best few ways so far are kept.
  std::vector<DeviceAssignment> best(1);
  best[0].levels = topology.levels;
  best[0].efficiency = topology.chip.linkEfficiency;
  for (const Axis &axis : axes) {
    std::vector<DeviceAssignment> options;
    for (const DeviceAssignment &assignment : best)
      assignment.extend(axis, int(topology.levels.size()) - 1, options);
    std::vector<std::pair<double, size_t>> ranked;
    for (const DeviceAssignment &option : options) {
      double total = 0;
      for (const Traffic &flow : traffic)
        total += option.seconds(flow);
      ranked.emplace_back(total, ranked.size());
    }
    std::ranges::sort(ranked);
    best.clear();
    for (size_t i = 0; i < std::min(Kept, ranked.size()); ++i)
      best.push_back(std::move(options[ranked[i].second]));
  }
  return best[0];
}

DeviceAssignment DeviceAssignment::inOrder(const Topology &topology,
                                           const Axes &axes) {
  DeviceAssignment assignment;
  assignment.levels = topology.levels;
  assignment.efficiency = topology.chip.linkEfficiency;
  int level = int(assignment.levels.size()) - 1;
  for (Axis axis : std::vector(axes.rbegin(), axes.rend())) {
    while (axis.size > 1) {
      int64_t taken = assignment.takenOf(level),
              left = assignment.levels[level].size / taken,
              size = std::gcd(axis.size, left);
      if (size > 1)
        assignment.all.push_back(
            {{axis.meshAxis, axis.stride, size}, level, taken});
      axis = {axis.meshAxis, axis.stride * size, axis.size / size};
      if (axis.size == 1 || level == 0)
        break;
      // Where an axis does not line up with a level, some of its groups cross
      // the next level's links, and the others wait for those.
      assignment.levels[level].size = taken * size;
      assignment.levels[--level].size *= left / size;
    }
  }
  return assignment;
}

int64_t DeviceAssignment::chipOf(int64_t device) const {
  int64_t chip = 0;
  for (int level = 0; level < std::ssize(levels); ++level) {
    chip *= levels[level].size;
    for (const Piece &piece : all)
      chip += piece.level == level
                  ? positionOf(device, {piece.axis}) * piece.spacing
                  : 0;
  }
  return chip;
}

namespace {
/// The devices of a group that one switch, or the torus, joins.
struct Tier {
  int64_t devices = 1, longestRing = 0;
  /// The bandwidth of all the group's links there, and of the slowest.
  double bandwidth = 0, slowest = 0;
};
} // namespace

/// The tiers work at the same time, so the slowest decides.
double DeviceAssignment::seconds(const Traffic &traffic) const {
  std::vector<Tier> tiers;
  for (int level = int(levels.size()) - 1; level >= 0; --level) {
    int64_t devices = 1, spacing = levels[level].size;
    for (const Piece &piece : all)
      if (int64_t size =
              piece.axis.size / sizeOf(without({piece.axis}, traffic.axes));
          piece.level == level && size > 1) {
        devices *= size;
        spacing = std::min(spacing, piece.spacing);
      }
    if (devices == 1)
      continue;
    // On a ring, groups that interleave share links, and one that goes all the
    // way round sends in both directions.
    bool isRing = levels[level].isRing,
         wraps = isRing && levels[level].wraps &&
                 devices * spacing == levels[level].size &&
                 levels[level].size > 2;
    double link = levels[level].bandwidth / double(isRing ? spacing : 1);
    if (!isRing || tiers.empty() || tiers.back().longestRing == 0)
      tiers.push_back({.slowest = link});
    Tier &tier = tiers.back();
    tier = {tier.devices * devices,
            std::max(tier.longestRing, isRing ? devices : 0),
            tier.bandwidth + link * (wraps ? 2 : 1),
            std::min(tier.slowest, link)};
  }
  auto group = double(sizeOf(traffic.axes));
  double longest = 0, inner = 1;
  for (const Tier &tier : tiers) {
    auto devices = double(tier.devices);
    double perByte = 1 / tier.slowest;
    if (traffic.pattern == Traffic::Pattern::Ring)
      perByte = (devices - 1) / (inner * devices) * group / (group - 1) /
                tier.bandwidth;
    else if (traffic.pattern == Traffic::Pattern::AllToAll)
      perByte = (devices - 1) * inner / (group - 1) *
                std::max(double(tier.longestRing) / 4, 1.0) / tier.bandwidth;
    longest = std::max(longest, traffic.bytes * perByte);
    inner *= devices;
  }
  return longest / efficiency;
}

} // namespace weft
