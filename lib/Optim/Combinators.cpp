#include "weft/Optim/Combinators.h"

#include "weft/Optim/Clipping.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Reductions.h"

namespace weft {

constexpr detail::LibraryTransform Own;

Optimizer chain(std::vector<Optimizer> parts) {
  return Optimizer(Own, [parts = std::move(parts)](Updates &updates) {
    for (size_t i = 0; i < parts.size(); ++i)
      updates.run(parts[i], std::to_string(i));
  });
}

Optimizer clipping(double limit) {
  return Optimizer(Own, [limit](Updates &updates) {
    detail::FlatTree values;
    for (Updates::Leaf &leaf : updates.leaves)
      values.add(leaf.value, leaf.path);
    detail::clipByGlobalNorm(values, limit);
  });
}

Optimizer multiSteps(Optimizer inner, int count) {
  return Optimizer(Own, [inner = std::move(inner), count](Updates &updates) {
    Tensor seen =
        count > 0
            ? updates.count() % count + 1
            : Tensor::invalid(absl::StrCat(
                  "multiSteps: expected a count of at least 1, but found ",
                  count));
    for (Updates::Leaf &leaf : updates.leaves) {
      Tensor &mean = updates.moment("accumulated", leaf);
      leaf.value = mean + (leaf.value - mean) / seen;
      mean = where(seen == count, 0, leaf.value);
    }
    updates.runIf(seen == count, inner, "inner");
  });
}

static Tensor allFinite(const Updates &updates) {
  Tensor finite = ones({}, DType::Bool);
  for (const Updates::Leaf &leaf : updates.leaves)
    finite = finite & all(isFinite(leaf.value));
  return finite;
}

Optimizer skipNonFinite(Optimizer inner) {
  return Optimizer(Own, [inner = std::move(inner)](Updates &updates) {
    Tensor finite = allFinite(updates);
    updates.slot("skipped", zeros({}, DType::I32)) += !finite;
    updates.runIf(finite, inner, "inner");
  });
}

Optimizer byPattern(std::vector<std::pair<std::string, Optimizer>> parts) {
  return Optimizer(Own, [parts = std::move(parts)](Updates &updates) {
    std::vector<Updates::Leaf> left = std::move(updates.leaves), done;
    for (size_t i = 0; i < parts.size(); ++i) {
      auto matches = [&](const Updates::Leaf &leaf) {
        return matchesPattern(parts[i].first, leaf.path);
      };
      updates.leaves.clear();
      std::ranges::copy_if(left, std::back_inserter(updates.leaves), matches);
      if (std::erase_if(left, matches) == 0)
        Tensor::invalid("byPattern: the pattern '" + parts[i].first +
                        "' matches no parameter that is left");
      updates.run(parts[i].second, std::to_string(i));
      done.insert(done.end(), updates.leaves.begin(), updates.leaves.end());
    }
    if (!left.empty())
      Tensor::invalid("byPattern: no pattern matches '" + left[0].path +
                      "'\nhelp: end with the pattern \"*\", or use freezing");
    updates.leaves = std::move(done);
  });
}

Optimizer freezing(Optimizer inner, std::vector<std::string> patterns) {
  return Optimizer(Own, [inner = std::move(inner),
                         patterns = std::move(patterns)](Updates &updates) {
    std::vector<Updates::Leaf> all = updates.leaves;
    for (const std::string &pattern : patterns) {
      auto matches = [&](const Updates::Leaf &leaf) {
        return matchesPattern(pattern, leaf.path);
      };
      if (std::ranges::none_of(all, matches))
        Tensor::invalid("freezing: the pattern '" + pattern +
                        "' matches no parameter");
      std::erase_if(updates.leaves, matches);
    }
    if (updates.leaves.empty() && !all.empty())
      Tensor::invalid("freezing: no parameter is left to train\nhelp: to give "
                      "parameters different optimizers, use byPattern");
    updates.run(inner, "");
  });
}

constexpr const char *ScaleSlot = "lossScale";

Optimizer dynamicLossScaling(Optimizer inner, const LossScaleOptions &options) {
  return Optimizer(Own, [inner = std::move(inner), options](Updates &updates) {
    Tensor &scale = updates.slot(ScaleSlot, full({}, options.initial));
    Tensor &streak = updates.slot("finiteSteps", zeros({}, DType::I32));
    for (Updates::Leaf &leaf : updates.leaves)
      leaf.value *= 1 / scale;
    Tensor finite = allFinite(updates), grown = scale * options.factor;
    Tensor grows = (streak + 1 >= options.interval) & isFinite(grown);
    scale = where(finite, where(grows, grown, scale),
                  maximum(scale / options.factor, 1));
    streak = where(finite & !grows, streak + 1, 0);
    updates.runIf(finite, inner, options.scope);
  });
}

Tensor lossScale(const OptimizerState &state, Site site) {
  for (const auto &[name, slot] : state)
    if (name.ends_with(ScaleSlot))
      return slot;
  return Tensor::invalid("lossScale: the optimizer has no dynamicLossScaling",
                         site);
}

} // namespace weft
