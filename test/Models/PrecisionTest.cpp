// Training in f16, against the same in f32.

#include "Models/History.h"

namespace weft::test {
namespace {

using namespace models;

/// Under SGD, the first velocities are the gradients.
Trainer::StepResult firstStep(Recipe recipe, DType dtype,
                              const Weights &weights,
                              const JitOptions &options = {}) {
  recipe.method = Recipe::Method::Sgd;
  recipe.clip = 0;
  recipe.model.precision = {.compute = dtype, .roundActivations = true};
  Trainer trainer = must(Trainer::create(recipe, options));
  return must(
      trainer.step(must(trainer.initFrom(weights)),
                   must(trainer.batchAt(Corpus::synthetic(1 << 17, 64), 0))));
}

Weights weightsFor(const Recipe &recipe) {
  return must(must(Trainer::create(recipe, {})).init()).params;
}

TEST(Precision, F16KeepsTheSmallGradientsOfALargeBatch) {
  Recipe recipe{Design::Gpt2, {1, 32, 2, 2, 16, 32, 64}, 512, 64, 4};
  Weights weights = weightsFor(recipe);
  auto exact = firstStep(recipe, DType::F32, weights),
       half = firstStep(recipe, DType::F16, weights, optionsFor("data=2"));
  EXPECT_TRUE(isNear(half.gradientNorm, exact.gradientNorm, 1e-2));
  for (const auto &[name, slot] : exact.state.optimizer)
    EXPECT_TRUE(isNear(half.state.optimizer.at(name), slot, 1e-2)) << name;
}

TEST(Precision, AStepThatOverflowsChangesNoWeightAndLowersTheScale) {
  Recipe recipe{Design::Gpt2, {1, 32, 2, 2, 16, 32, 64}};
  recipe.model.precision.compute = DType::F16;
  Trainer trainer = must(Trainer::create(recipe, {}));
  Trainer::State state = must(trainer.init());
  state.optimizer["lossScale"] = Tensor::scalar(0x1p40F);
  auto result = must(trainer.step(
      state, must(trainer.batchAt(Corpus::synthetic(1 << 14, 64), 0))));
  EXPECT_NEAR(valuesOf(result.loss)[0], std::log(64), 0.2);
  EXPECT_FALSE(std::isfinite(valuesOf(result.gradientNorm)[0]));
  EXPECT_THAT(valuesOf(result.state.optimizer["lossScale"]),
              ElementsAre(0x1p39));
  for (const auto &[path, weight] : state.params)
    EXPECT_TRUE(isNear(result.state.params[path], weight, 0)) << path;
}

TEST(Precision, T5TrainsInF16ThoughItsMlpsPassItsRange) {
  Recipe recipe{Design::T5, {2, 32, 4, 4, 8, 48, 96}, 4, 32};
  Weights weights = weightsFor(recipe);
  Tensor &down = weights.at("encoder.blocks.0.mlp.down.weight");
  down = must(jit([](const Tensor &w) { return w * 1e8; })(down));
  auto exact = firstStep(recipe, DType::F32, weights),
       half = firstStep(recipe, DType::F16, weights);
  EXPECT_TRUE(isNear(half.loss, exact.loss, 1e-3));
  EXPECT_TRUE(isNear(half.gradientNorm, exact.gradientNorm, 1e-2));
}

TEST(Precision, LookupsOfLlamasPadTokenGiveItsRowNoGradient) {
  Recipe recipe{Design::Llama, {1, 32, 2, 2, 16, 32, 64}};
  Weights weights = weightsFor(recipe);
  auto gradient = [&] {
    return valuesOf(firstStep(recipe, DType::F32, weights)
                        .state.optimizer.at("1.velocity.tokens.table"));
  };
  std::vector expected = gradient();
  EXPECT_NE(expected[3 * 32L], 0);
  std::fill_n(&expected[3 * 32L], 32, 0);
  recipe.model.padToken = 3;
  EXPECT_THAT(gradient(),
              ::testing::Pointwise(::testing::DoubleNear(1e-7), expected));
}

} // namespace
} // namespace weft::test
