#include "weft/Sharding/Reshard.h"

#include <algorithm>

namespace weft {

/// Takes `axis` out of `set`, if it lies within one of its axes.
static bool removeAxis(Axes &set, const Axis &axis) {
  int64_t top = axis.stride * axis.size;
  for (Axis &outer : set) {
    int64_t outerTop = outer.stride * outer.size;
    if (axis.stride % outer.stride != 0 || outerTop % top != 0)
      continue;
    outer.size = axis.stride / outer.stride;
    set.push_back({axis.meshAxis, top, outerTop / top});
    set = sortedByStride(set);
    return true;
  }
  return false;
}

namespace {

using Kind = ReshardStep::Kind;

class Planner {
public:
  Planner(const Shape &shape, Sharding from, const Sharding &to)
      : shape(shape), to(to), now(std::move(from)) {}

  std::vector<ReshardStep> plan() && {
    while (now != to)
      if (!shrink() && !allReduce() && !permute() && !allToAll())
        allGather();
    return std::move(steps);
  }

private:
  void emit(ReshardStep step) {
    if (now.partial.empty())
      now.combiner = Combiner::Sum;
    step.result = now;
    steps.push_back(std::move(step));
  }

  /// Whether each shard along `coarse` is exactly some shards along `fine`.
  /// Padding can break that: 5 over 2 is 3 + 2, but over 4 is 2 + 2 + 1 + 0.
  bool nests(int d, const Axes &coarse, const Axes &fine) const {
    return coarse.empty() || shardSize(shape[d], coarse) * sizeOf(coarse) ==
                                 shardSize(shape[d], fine) * sizeOf(fine);
  }

  /// The leading axes of a dimension that need not move.
  Axes kept(int d) const {
    Axes prefix = commonPrefix(now.dims[d], to.dims[d]);
    return nests(d, prefix, now.dims[d]) && nests(d, prefix, to.dims[d])
               ? prefix
               : Axes();
  }
  /// The axes that have to leave a dimension.
  Axes excess(int d) const { return dropPrefix(now.dims[d], kept(d)); }
  /// The axes that a dimension is ready to take.
  Axes missing(int d) const {
    return excess(d).empty() ? dropPrefix(to.dims[d], now.dims[d]) : Axes();
  }
  bool canAppend(int d, const Axes &axes) const {
    Axes longer = concat(now.dims[d], axes);
    return !axes.empty() && nests(d, now.dims[d], longer) &&
           nests(d, longer, to.dims[d]);
  }
  /// What is left of a dimension without the last axes, `suffix`.
  Axes without(int d, const Axes &suffix) const {
    return dividingPrefix(now.dims[d], sizeOf(now.dims[d]) / sizeOf(suffix));
  }

  bool shrink() {
    for (Kind kind : {Kind::Slice, Kind::ReduceScatter}) {
      for (int d = 0; d < shape.rank(); ++d) {
        Axes axes, partial = now.partial;
        for (const Axis &axis : missing(d)) {
          if (kind == Kind::Slice ? overlap({axis}, now.usedAxes())
                                  : !removeAxis(partial, axis))
            break;
          axes.push_back(axis);
        }
        if (!canAppend(d, axes))
          continue;
        now.dims[d] = concat(now.dims[d], axes);
        now.partial = partial;
        emit({.kind = kind, .axes = axes, .splitDim = d});
        return true;
      }
    }
    return false;
  }

  bool allReduce() {
    if (now.partial.empty())
      return false;
    emit({.kind = Kind::AllReduce, .axes = std::exchange(now.partial, {})});
    return true;
  }

  /// Applies when the shards are the right ones, but on the wrong devices.
  bool permute() {
    if (!std::ranges::equal(now.dims, to.dims, {}, sizeOf, sizeOf))
      return false;
    Axes source = now.usedAxes(), target = to.usedAxes();
    // An axis that only one side uses numbers the replicas of the other.
    auto complete = [](const Axes &axes, const Axes &other) {
      Axes all = axes;
      for (const Axis &axis : other)
        if (!overlap({axis}, axes))
          all.push_back(axis);
      return concat(all, {});
    };
    Axes from = complete(source, target), into = complete(target, source);
    if (sortedByStride(from) != sortedByStride(into))
      return false;
    now = to;
    emit({.kind = Kind::Permute, .axes = from, .targetAxes = into});
    return true;
  }

  bool allToAll() {
    for (int join = 0; join < shape.rank(); ++join) {
      for (Axes axes = excess(join); !axes.empty(); axes.erase(axes.begin())) {
        Axes rest = without(join, axes);
        for (int split = 0; split < shape.rank(); ++split) {
          if (!isPrefix(axes, missing(split)) || !canAppend(split, axes) ||
              !nests(join, rest, now.dims[join]))
            continue;
          now.dims[join] = rest;
          now.dims[split] = concat(now.dims[split], axes);
          emit({.kind = Kind::AllToAll,
                .axes = axes,
                .splitDim = split,
                .joinDim = join});
          return true;
        }
      }
    }
    return false;
  }

  /// Gathers first along axes that the target has no use for, since the others
  /// may then move in an all-to-all.
  void allGather() {
    for (bool unwantedOnly : {true, false}) {
      for (int d = 0; d < shape.rank(); ++d) {
        Axes axes = excess(d);
        while (unwantedOnly && overlap(axes, to.usedAxes()))
          axes.erase(axes.begin());
        if (axes.empty() || !nests(d, without(d, axes), now.dims[d]))
          continue;
        now.dims[d] = without(d, axes);
        return emit({.kind = Kind::AllGather, .axes = axes, .joinDim = d});
      }
    }
  }

  const Shape &shape;
  const Sharding &to;
  Sharding now;
  std::vector<ReshardStep> steps;
};

} // namespace

std::vector<ReshardStep> planReshard(const Shape &shape, const Sharding &from,
                                     const Sharding &to) {
  return Planner(shape, from, to).plan();
}

} // namespace weft
