#include "Tensors.h"

namespace weft::test {
namespace {

/// Five steps down the sum of fourth powers.
Tensor descend(const Optimizer &optimizer) {
  TrainState<Tensor> state = optimizer.init(Tensor::from({1., 2., -1.}, {3}));
  for (int i = 0; i < 5; ++i)
    state = optimizer.apply(state, grad([](const Tensor &p) {
                              return sum(pow(p, 4));
                            })(state.params));
  return state.params;
}

TEST(Optimizer, MatchesPyTorch) {
  EXPECT_TENSOR(
      descend(AdamW({.learningRate = 0.1, .beta2 = 0.99, .weightDecay = 0.1})),
      "f64[3]", 0.49830664, 1.426592, -0.49830664);
  EXPECT_TENSOR(descend(Sgd({.learningRate = 0.01, .momentum = 0.9})), "f64[3]",
                0.58674369, -0.17804598, -0.58674369);
}

TEST(Optimizer, TakesItsRateAtRunTime) {
  auto step = jit([](const Tensor &p, const Tensor &rate) {
    Sgd sgd({.learningRate = rate});
    return sgd.apply(sgd.init(p), onesLike(p)).params;
  });
  for (float rate : {0.5f, 2.f})
    EXPECT_THAT(valuesOf(must(step(Tensor::scalar(0.f), Tensor::scalar(rate)))),
                ElementsAre(-rate));
  EXPECT_EQ(step.compileCount(), 1);
}

TEST(Optimizer, DecaysOnlyWhatIsChosenAndFreezesWhatHasNoGradient) {
  AdamW adamw({.learningRate = 1,
               .weightDecay = 0.5,
               .decays = [](const std::string &path, const Tensor &) {
                 return path != "0";
               }});
  auto next = [&] {
    Tensor one = ones({}, DType::BF16);
    return adamw.apply(adamw.init(Tensors(3, one)), {0 * one, 0 * one, {}});
  };
  EXPECT_TENSOR(stack(next().params), "bf16[3]", 1, 0.5, 1);
  EXPECT_TENSOR(next().moments.at("mean")[0], "f32[]", 0);
}

TEST(Optimizer, Clipping) {
  Tensors tree = {Tensor::scalar(3.f), Tensor::scalar(-4.f)};
  EXPECT_TENSOR(stack(clipByGlobalNorm(tree, 1).first), "f32[2]", 0.6, -0.8);
  EXPECT_TENSOR(stack(clipByGlobalNorm(tree, 6).first), "f32[2]", 3, -4);
  EXPECT_TENSOR(clipByGlobalNorm(tree, 1).second, "f32[]", 5);
}

TEST(Optimizer, Schedules) {
  Decay decay{.peak = 4, .warmup = 2, .steps = 5, .end = 1};
  EXPECT_TENSOR(linearSchedule(decay)(arange(7)), "f32[7]", 2, 4, 4, 3, 2, 1,
                1);
  EXPECT_TENSOR(cosineSchedule(decay)(arange(7)), "f32[7]", 2, 4, 4, 3.25, 1.75,
                1, 1);
}

} // namespace
} // namespace weft::test
