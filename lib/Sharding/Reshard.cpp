#include "weft/Sharding/Reshard.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace weft {

static int64_t smallestPrimeOf(int64_t number) {
  for (int64_t prime = 2; prime * prime <= number; ++prime)
    if (number % prime == 0)
      return prime;
  return number;
}

/// A part of size `prime` of the last of `axes` that has one, or nothing.
static Axes partOfSize(const Axes &axes, int64_t prime) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    if (axis->size % prime == 0)
      return {{axis->meshAxis, axis->stride, prime}};
  return {};
}

namespace {

using Kind = ReshardStep::Kind;

/// The first five moves put axes where the target has them. Where none applies,
/// `balance` gets the number of shards right in each dimension, by any axes,
/// and one permute then gives each device the right shard.
class Planner {
public:
  Planner(const Axes &usable, const Sharding &from, const Sharding &to)
      : usable(usable), to(to), now(from),
        fewestShards(std::min(shardsOf(from), shardsOf(to))) {}

  std::vector<ReshardStep> plan() && {
    while (now != to)
      if (!shrink() && !allReduce() && !permuteIfBalanced() && !allToAll() &&
          !allGather() && !balance())
        permuteToTarget();
    return std::move(steps);
  }

private:
  static int64_t shardsOf(const Sharding &sharding) {
    return sizeOf(sharding.reduced().usedAxes());
  }
  int rank() const { return int(to.dims.size()); }

  void emit(ReshardStep step) {
    if (step.joinDim >= 0)
      now.dims[step.joinDim] = without(now.dims[step.joinDim], step.axes);
    if (step.splitDim >= 0)
      now.dims[step.splitDim] = concat(now.dims[step.splitDim], step.axes);
    if (now.partial.empty())
      now.combiner = Combiner::Sum;
    step.result = now;
    steps.push_back(std::move(step));
  }

  /// The axes that have to leave a dimension.
  Axes excess(int d) const {
    return dropPrefix(now.dims[d], commonPrefix(now.dims[d], to.dims[d]));
  }
  /// The axes that a dimension is ready to take.
  Axes missing(int d) const {
    return excess(d).empty() ? dropPrefix(to.dims[d], now.dims[d]) : Axes();
  }
  /// By what factors a dimension has too few shards, and too many.
  int64_t shortage(int d) const {
    return sizeOf(to.dims[d]) /
           std::gcd(sizeOf(to.dims[d]), sizeOf(now.dims[d]));
  }
  int64_t surplus(int d) const {
    return sizeOf(now.dims[d]) /
           std::gcd(sizeOf(to.dims[d]), sizeOf(now.dims[d]));
  }

  /// The step that shrinks the most goes first, so the others carry least.
  bool shrink() {
    for (Kind kind : {Kind::Slice, Kind::ReduceScatter}) {
      ReshardStep best{.kind = kind};
      for (int d = 0; d < rank(); ++d) {
        Axes axes;
        for (const Axis &axis : missing(d)) {
          if (kind == Kind::Slice ? overlap({axis}, now.usedAxes())
                                  : !contains(now.partial, axis))
            break;
          axes.push_back(axis);
        }
        if (sizeOf(axes) > sizeOf(best.axes))
          best = {.kind = kind, .axes = axes, .splitDim = d};
      }
      if (best.axes.empty())
        continue;
      now.partial = without(now.partial, best.axes);
      emit(best);
      return true;
    }
    return false;
  }

  bool allReduce() {
    if (now.partial.empty())
      return false;
    emit({.kind = Kind::AllReduce, .axes = std::exchange(now.partial, {})});
    return true;
  }

  /// `next` has as many shards in each dimension.
  void permute(const Sharding &next) {
    Axes touched;
    for (const Axis &whole : usable)
      if (overlap({whole}, now.usedAxes()) || overlap({whole}, next.usedAxes()))
        touched.push_back(whole);
    // What only one side uses numbers the replicas of the other.
    auto numbering = [&](const Sharding &side) {
      return concat(side.usedAxes(), without(touched, side.usedAxes()));
    };
    Axes source = numbering(std::exchange(now, next));
    emit(
        {.kind = Kind::Permute, .axes = source, .targetAxes = numbering(next)});
  }

  bool permuteIfBalanced() {
    if (!std::ranges::equal(now.dims, to.dims, {}, sizeOf, sizeOf))
      return false;
    permute(to);
    return true;
  }

  bool allToAll() {
    for (int join = 0; join < rank(); ++join)
      for (Axes axes = excess(join); !axes.empty(); axes.erase(axes.begin()))
        for (int split = 0; split < rank(); ++split)
          if (isPrefix(axes, missing(split))) {
            emit({.kind = Kind::AllToAll,
                  .axes = axes,
                  .splitDim = split,
                  .joinDim = join});
            return true;
          }
    return false;
  }

  bool allGather() {
    for (int d = 0; d < rank(); ++d) {
      Axes axes = excess(d);
      while (overlap(axes, to.usedAxes()))
        axes.erase(axes.begin());
      if (axes.empty() || surplus(d) % sizeOf(axes) != 0 ||
          shardsOf(now) / sizeOf(axes) < fewestShards)
        continue;
      emit({.kind = Kind::AllGather, .axes = axes, .joinDim = d});
      return true;
    }
    return false;
  }

  /// A prime factor that one dimension is short of is either unused, or in
  /// surplus in another dimension.
  bool balance() {
    for (int split = 0; split < rank(); ++split) {
      if (shortage(split) == 1)
        continue;
      int64_t prime = smallestPrimeOf(shortage(split));
      if (Axes unused = partOfSize(without(usable, now.usedAxes()), prime);
          !unused.empty()) {
        emit({.kind = Kind::Slice, .axes = unused, .splitDim = split});
        return true;
      }
      int join = 0;
      while (surplus(join) % prime != 0)
        ++join;
      // As much as is of use, to save collectives.
      Axes part = partOfSize(excess(join), prime);
      if (Axis last = now.dims[join].back(); last.size % prime == 0)
        part[0].size =
            std::gcd(last.size, std::gcd(shortage(split), surplus(join)));
      Sharding reordered = now;
      reordered.dims[join] = concat(without(now.dims[join], part), part);
      if (reordered != now)
        permute(reordered);
      emit({.kind = Kind::AllToAll,
            .axes = part,
            .splitDim = split,
            .joinDim = join});
      return true;
    }
    return false;
  }

  /// No dimension is short. Each gets its target's axes, followed by axes to
  /// gather.
  void permuteToTarget() {
    Sharding next = to;
    for (int d = 0; d < rank(); ++d)
      for (int64_t left = surplus(d); left > 1; left /= smallestPrimeOf(left))
        next.dims[d] = concat(next.dims[d],
                              majorPartOfSize(without(usable, next.usedAxes()),
                                              smallestPrimeOf(left)));
    permute(next);
  }

  static Axes majorPartOfSize(const Axes &axes, int64_t prime) {
    return dividingPrefix(
        {*std::ranges::find_if(
            axes, [&](const Axis &axis) { return axis.size % prime == 0; })},
        prime);
  }

  const Axes &usable;
  const Sharding &to;
  Sharding now;
  int64_t fewestShards;
  std::vector<ReshardStep> steps;
};

} // namespace

std::vector<ReshardStep> planReshard(const Axes &usable, const Sharding &from,
                                     const Sharding &to) {
  return Planner(usable, from, to).plan();
}

} // namespace weft
