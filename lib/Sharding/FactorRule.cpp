#include "weft/Sharding/FactorRule.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace weft {

using Kind = FactorRule::Kind;

FactorRule::Dim FactorRule::add(int64_t size, Kind kind) {
  factors.push_back({size, kind});
  return {int(factors.size()) - 1};
}

FactorRule::Dims FactorRule::addAll(const Shape &shape) {
  Dims dims;
  for (int64_t size : shape)
    dims.push_back(add(size));
  return dims;
}

FactorRule FactorRule::elementwise(const Shape &shape, int operandCount) {
  FactorRule rule;
  rule.results = {rule.addAll(shape)};
  rule.operands.assign(operandCount, rule.results[0]);
  return rule;
}

FactorRule FactorRule::reshape(const Shape &from, const Shape &to) {
  FactorRule rule;
  Dims &in = rule.operands.emplace_back(from.rank());
  Dims &out = rule.results.emplace_back(to.rank());
  if (from.elements() == 0)
    return rule;

  // Walks both shapes; `a` and `b` are what is left of the current dimensions.
  int i = -1, j = -1;
  int64_t a = 1, b = 1;
  while (true) {
    while (a == 1 && i + 1 < from.rank())
      a = from[++i];
    while (b == 1 && j + 1 < to.rank())
      b = to[++j];
    if (a == 1)
      return rule;
    if (int64_t shared = std::gcd(a, b); shared > 1) {
      int factor = rule.add(shared)[0];
      in[i].push_back(factor);
      out[j].push_back(factor);
      a /= shared;
      b /= shared;
      continue;
    }
    // Nothing corresponds until both shapes end a dimension together.
    in[i].push_back(rule.add(a, Kind::Whole)[0]);
    out[j].push_back(rule.add(b, Kind::Whole)[0]);
    while (a != b)
      a < b ? a *= from[++i] : b *= to[++j];
    a = b = 1;
  }
}

FactorRule FactorRule::regroup(const Shape &from, const Shape &to) {
  FactorRule rule;
  Dims &in = rule.operands.emplace_back(from.rank());
  Dims &out = rule.results.emplace_back(to.rank());
  for (int i = 0, j = 0; i < from.rank() && from.elements() > 0; ++i) {
    if (from[i] == 1)
      continue;
    while (to[j] == 1)
      ++j;
    int64_t a = from[i], b = to[j];
    in[i] = out[j] =
        rule.add(std::max(a, b), a == b ? Kind::Parallel : Kind::Shifted);
    while (a != b)
      a < b ? a *= from[++i] : b *= to[++j];
    // Positions in a run are i32s.
    if (a > INT32_MAX)
      rule.factors.back().kind = Kind::Whole;
    ++j;
  }
  return rule;
}

static Sharding shardingOf(const FactorRule::Dims &dims,
                           const FactorAxes &axes) {
  Sharding sharding = Sharding::replicated(int(dims.size()));
  for (size_t d = 0; d < dims.size(); ++d)
    for (int factor : dims[d])
      sharding.dims[d] = concat(sharding.dims[d], axes[factor]);
  return sharding;
}

Sharding operandSharding(const FactorRule &rule, int operand,
                         const FactorAxes &axes) {
  return shardingOf(rule.operands[operand], axes);
}

Sharding resultSharding(const FactorRule &rule, int result,
                        const FactorAxes &axes) {
  const FactorRule::Dims &dims = rule.results[result];
  Sharding sharding = shardingOf(dims, axes);
  for (int factor = 0; factor < std::ssize(rule.factors); ++factor) {
    auto holds = [&](const FactorRule::Dim &dim) {
      return std::ranges::count(dim, factor) != 0;
    };
    if (rule.factors[factor].kind == Kind::Reduction &&
        std::ranges::none_of(dims, holds))
      sharding.partial = concat(sharding.partial, axes[factor]);
  }
  sharding.partial = sortedByStride(sharding.partial);
  if (!sharding.partial.empty())
    sharding.combiner = rule.combiner;
  return sharding;
}

namespace {

/// Tries the choices that let each tensor in turn have its way first.
class Chooser {
public:
  Chooser(const FactorRule &rule, absl::Span<const Preference> tensors)
      : rule(rule), tensors(tensors), mustDivide(rule.factors.size()) {
    for (size_t t = 0; t < tensors.size(); ++t) {
      if (!tensors[t].sharding.reduced().isReplicated())
        voters.push_back(t);
      for (const FactorRule::Dim &dim : dimsOf(t))
        for (int factor : dim)
          mustDivide[factor] = mustDivide[factor] || dim.size() > 1 ||
                               (!rule.allowsPadding &&
                                rule.factors[factor].kind == Kind::Reduction);
    }
    std::ranges::sort(
        voters, {}, [&](size_t t) { return std::pair(-tensors[t].bytes, t); });
  }

  FactorAxes choose() const {
    FactorAxes best(rule.factors.size());
    std::optional<double> bestCost;
    for (size_t leader : voters) {
      Sharding choice = Sharding::replicated(int(rule.factors.size()));
      for (bool batchOnly : {true, false}) {
        extend(choice, wishOf(leader, batchOnly));
        for (size_t t : voters)
          extend(choice, wishOf(t, batchOnly));
      }
      makeLocal(choice.dims);
      if (double cost = bytesMoved(choice.dims); !bestCost || cost < bestCost) {
        best = choice.dims;
        bestCost = cost;
      }
    }
    return best;
  }

  void rescue(FactorAxes &axes) const {
    for (size_t t : voters) {
      if (t >= rule.operands.size() || tensors[t].bytes < LargeBytes)
        continue;
      Sharding possible = wishOf(t, false);
      makeLocal(possible.dims);
      Axes stranded = without(tensors[t].sharding.reduced().usedAxes(),
                              possible.usedAxes());
      for (const FactorRule::Dim &dim : dimsOf(t)) {
        if (dim.empty())
          continue;
        auto [size, kind] = rule.factors[dim[0]];
        FactorAxes more = axes;
        Axes &own = more[dim[0]];
        if (kind != Kind::Parallel || size % sizeOf(own) != 0)
          continue;
        own = concat(
            own, dividingPrefix(without(stranded, Sharding{axes}.usedAxes()),
                                size / sizeOf(own)));
        FactorAxes local = more;
        makeLocal(local);
        if (local == more)
          axes = more;
      }
    }
  }

private:
  const FactorRule::Dims &dimsOf(size_t t) const {
    size_t operands = rule.operands.size();
    return t < operands ? rule.operands[t] : rule.results[t - operands];
  }

  /// A tensor's axes dealt out to factors, as a Sharding with one entry each.
  Sharding wishOf(size_t t, bool batchOnly) const {
    Sharding wish = Sharding::replicated(int(rule.factors.size()));
    for (size_t d = 0; d < dimsOf(t).size(); ++d) {
      if (batchOnly && !(tensors[t].batchDims >> d & 1))
        continue;
      Axes rest = tensors[t].sharding.dims[d];
      for (int factor : dimsOf(t)[d]) {
        auto [size, kind] = rule.factors[factor];
        if (size <= 1)
          continue;
        if (kind == Kind::Whole ||
            (kind == Kind::Shifted && t >= rule.operands.size()))
          break;
        Axes &axes = wish.dims[factor];
        axes = mustDivide[factor] ? dividingPrefix(rest, size) : rest;
        rest = dropPrefix(rest, axes);
        if (sizeOf(axes) != size)
          break;
      }
    }
    return wish;
  }

  /// Unsplits the factors that follow one which is not fully split.
  void makeLocal(FactorAxes &axes) const {
    for (bool changed = true; std::exchange(changed, false);) {
      for (size_t t = 0; t < tensors.size(); ++t) {
        for (const FactorRule::Dim &dim : dimsOf(t)) {
          bool open = true;
          for (int factor : dim) {
            if (!open && !axes[factor].empty()) {
              axes[factor].clear();
              changed = true;
            }
            open &= sizeOf(axes[factor]) == rule.factors[factor].size;
          }
        }
      }
    }
  }

  /// Roughly what each device receives. Slicing is free.
  double bytesMoved(const FactorAxes &axes) const {
    double moved = 0;
    for (size_t t = 0; t < tensors.size(); ++t) {
      int result = int(t) - int(rule.operands.size());
      Sharding wanted = tensors[t].sharding.reduced();
      Sharding run = result < 0 ? operandSharding(rule, int(t), axes)
                                : resultSharding(rule, result, axes);
      double local =
          double(tensors[t].bytes) / double(sizeOf(run.reduced().usedAxes()));
      const Sharding &from = result < 0 ? wanted : run;
      const Sharding &to = result < 0 ? run : wanted;
      if (!run.partial.empty() ||
          (!wanted.isReplicated() &&
           !std::ranges::equal(from.dims, to.dims, isPrefix)))
        moved += local;
    }
    return moved;
  }

  const FactorRule &rule;
  absl::Span<const Preference> tensors;
  /// Whether a factor cannot be padded, as when it shares a dimension.
  std::vector<bool> mustDivide;
  /// The tensors that are split, largest first.
  std::vector<size_t> voters;
};

} // namespace

FactorAxes chooseFactorAxes(const FactorRule &rule,
                            absl::Span<const Preference> tensors, bool rescue) {
  Chooser chooser(rule, tensors);
  FactorAxes axes = chooser.choose();
  if (rescue)
    chooser.rescue(axes);
  return axes;
}

} // namespace weft
