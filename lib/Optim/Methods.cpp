#include "weft/Optim/Methods.h"

#include "Moments.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Reductions.h"

#include <cmath>
#include <numeric>

namespace weft {

constexpr detail::LibraryTransform Own;

Sgd::Sgd(const SgdOptions &options)
    : Optimizer(Own, [options](Updates &updates) {
        Tensor rate = rateAt(options.learningRate, updates.count());
        for (Updates::Leaf &leaf : updates.leaves) {
          if (options.momentum != 0) {
            Tensor &velocity = updates.moment("velocity", leaf);
            leaf.value = velocity = options.momentum * velocity + leaf.value;
          }
          leaf.value *= -rate.astype(leaf.param.dtype());
        }
      }) {}

static void updateAdamW(const AdamWOptions &options, Updates &updates) {
  Tensor count = updates.count(), rate = rateAt(options.learningRate, count);
  for (double beta : {options.beta1, options.beta2})
    if (std::isnan(beta) || beta < 0 || beta >= 1)
      rate = Tensor::invalid(absl::StrCat(
          "expected Adam's betas to be in [0, 1), but found ", beta));

  for (Updates::Leaf &leaf : updates.leaves) {
    Tensor &mean = updates.moment("mean", leaf),
           &meanSquare = updates.moment("meanSquare", leaf);
    mean = options.beta1 * mean + (1 - options.beta1) * leaf.value;
    meanSquare =
        options.beta2 * meanSquare + (1 - options.beta2) * square(leaf.value);

    DType dtype = leaf.param.dtype();
    Tensor step = -rate.astype(dtype), steps = (count + 1).astype(dtype);
    leaf.value = (options.nesterov
                      ? step * lookAhead(mean, leaf.value, options.beta1, steps)
                      : step / biasOf(options.beta1, steps) * mean) /
                 (sqrt(meanSquare) * rsqrt(biasOf(options.beta2, steps)) +
                  options.epsilon);
    if (options.weightDecay != 0 &&
        (!options.decays || options.decays(leaf.path, leaf.stored)))
      leaf.value += step * options.weightDecay * leaf.param;
  }
}

AdamW::AdamW(const AdamWOptions &options)
    : Optimizer(Own, std::bind_front(updateAdamW, options)) {}

Adam::Adam(const AdamOptions &options)
    : Optimizer(AdamW({options.learningRate, options.beta1, options.beta2,
                       options.epsilon, 0})) {}

/// The running mean of the squared gradient, or the product that stands for it.
static Tensor inverseRoot(const AdafactorOptions &options, Updates &updates,
                          const Updates::Leaf &leaf, const Tensor &decay) {
  Tensor squares = square(leaf.value) + options.epsilon;
  auto average = [&](Tensor &slot, const Tensor &term) {
    return slot = decay * slot + (1 - decay) * term;
  };
  const Shape &shape = leaf.param.shape();
  std::vector<int64_t> dims(shape.rank());
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, std::greater(),
                    [&](int64_t d) { return std::pair(shape[d], d); });
  if (dims.size() < 2 || shape[dims[1]] < options.minFactoredSize)
    return rsqrt(average(updates.moment("meanSquare", leaf), squares));

  // The name ends differently from the path, so that the parameter's pattern
  // passes it by.
  auto factor = [&](const char *name, int64_t dim) {
    std::vector<std::string> axes = leaf.stored.logicalAxes();
    if (!axes.empty())
      axes[dim].clear();
    Tensor &slot =
        updates.slot(leaf.path + name,
                     zeros(shape.with(dim, 1), leaf.param.dtype()).named(axes));
    return average(slot, mean(squares, dim, KeepDims::Yes));
  };
  Tensor rows = factor(".rows", dims[0]), columns = factor(".columns", dims[1]);
  return rsqrt(rows / mean(rows, dims[1], KeepDims::Yes)) * rsqrt(columns);
}

Adafactor::Adafactor(const AdafactorOptions &options)
    : Optimizer(Own, [options](Updates &updates) {
        Tensor count = updates.count(),
               rate = rateAt(options.learningRate, count);
        auto rootMeanSquare = [](const Tensor &x) {
          return sqrt(mean(square(x)));
        };
        for (Updates::Leaf &leaf : updates.leaves) {
          DType dtype = leaf.param.dtype();
          leaf.value *= inverseRoot(
              options, updates, leaf,
              1 - pow((count + 1).astype(dtype), -options.decayRate));
          Tensor step =
              -rate.astype(dtype) /
              maximum(rootMeanSquare(leaf.value) / options.clippingThreshold,
                      1);
          leaf.value *= options.scaleByParameter
                            ? step * maximum(rootMeanSquare(leaf.param), 1e-3)
                            : step;
        }
      }) {}

} // namespace weft
