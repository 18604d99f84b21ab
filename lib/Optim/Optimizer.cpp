#include "weft/Optim/Optimizer.h"

#include "weft/Trace/Creation.h"

#include <cmath>

namespace weft {

using detail::FlatTree;

Tensor Optimizer::firstStep() { return zeros({}, DType::I32); }

Tensor Optimizer::firstMoment(const Tensor &param) {
  return zerosLike(param).astype(accumulatorOf(param.dtype()));
}

static const detail::Leaf *leafAt(const FlatTree &tree,
                                  const std::string &path) {
  auto found = std::ranges::find(tree.leaves, path, &detail::Leaf::path);
  return found == tree.leaves.end() ? nullptr : &*found;
}

Tensor Optimizer::update(const FlatTree &params,
                         const std::map<std::string, FlatTree> &moments,
                         const FlatTree &gradients, const Tensor &step) const {
  Tensor rate = learningRate(step);
  if (rate.rank() != 0)
    return Tensor::invalid("expected a scalar learning rate, but found " +
                           toString(rate.type()));

  for (const auto &[path, gradient] : gradients.leaves) {
    const detail::Leaf *param = leafAt(params, path);
    if (!gradient->ok() || (param && !param->tensor->ok()))
      return *gradient + (param ? *param->tensor : *gradient);
    if (!param || param->tensor->shape() != gradient->shape() ||
        !isFloat(param->tensor->dtype()))
      return Tensor::invalid(absl::StrCat(
          "the gradient '", path, "', ", toString(gradient->type()),
          ", matches no float parameter of that path and shape"));
    std::vector<Tensor *> slots;
    for (const std::string &name : momentNames) {
      const detail::Leaf *moment =
          moments.contains(name) ? leafAt(moments.at(name), path) : nullptr;
      if (!moment)
        return Tensor::invalid(
            absl::StrCat("the state has no '", name, "' for '", path,
                         "'\nhelp: make it with this optimizer's init"));
      slots.push_back(moment->tensor);
    }

    Tensor &stored = *param->tensor;
    DType wide = accumulatorOf(stored.dtype());
    Update next{path, stored.astype(wide), gradient->astype(wide), {},
                step, rate.astype(wide)};
    for (Tensor *slot : slots)
      next.moments.push_back(*slot);
    rule(next);
    for (size_t i = 0; i < std::min(slots.size(), next.moments.size()); ++i)
      *slots[i] = next.moments[i].named(slots[i]->logicalAxes());
    stored = next.param.astype(stored.dtype()).named(stored.logicalAxes());
  }
  return step + 1;
}

Sgd::Sgd(const SgdOptions &options)
    : Optimizer(
          options.learningRate,
          std::vector<std::string>(options.momentum == 0 ? 0 : 1, "velocity"),
          [momentum = options.momentum](Update &u) {
            for (Tensor &velocity : u.moments)
              u.gradient = velocity = momentum * velocity + u.gradient;
            u.param -= u.learningRate * u.gradient;
          }) {}

static void updateAdamW(const AdamWOptions &options, Optimizer::Update &u) {
  Tensor &mean = u.moments[0], &meanSquare = u.moments[1];
  mean = options.beta1 * mean + (1 - options.beta1) * u.gradient;
  meanSquare =
      options.beta2 * meanSquare + (1 - options.beta2) * square(u.gradient);

  // 1 - beta^t, without the cancellation.
  Tensor count = (u.step + 1).astype(u.param.dtype());
  auto correction = [&](double beta) { return -expm1(count * std::log(beta)); };
  Tensor scale =
      sqrt(meanSquare) * rsqrt(correction(options.beta2)) + options.epsilon;
  if (options.weightDecay != 0 &&
      (!options.decays || options.decays(u.path, u.param)))
    u.param *= 1 - u.learningRate * options.weightDecay;
  u.param -= u.learningRate / correction(options.beta1) * mean / scale;
}

AdamW::AdamW(const AdamWOptions &options)
    : Optimizer(options.learningRate, {"mean", "meanSquare"},
                [options](Update &u) { updateAdamW(options, u); }) {}

} // namespace weft
