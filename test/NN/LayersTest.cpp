// The expected values are PyTorch's.

#include "Tensors.h"

namespace weft::test {
namespace {

Tensor x() { return Tensor::from({-2., -.5, 1., 3., .25, 0.}, {2, 3}); }

TEST(Functions, Activations) {
  const char *type = "f64[2, 3]";
  EXPECT_TENSOR(nn::relu(x()), type, 0, 0, 1, 3, .25, 0);
  EXPECT_TENSOR(nn::gelu(x()), type, -0.045500264, -0.15426877, 0.84134475,
                2.9959503, 0.14967658, 0);
  EXPECT_TENSOR(nn::geluTanh(x()), type, -0.045402306, -0.15428599, 0.84119199,
                2.9963626, 0.14967535, 0);
  EXPECT_TENSOR(nn::silu(x()), type, -0.23840584, -0.18877033, 0.73105858,
                2.8577224, 0.14054413, 0);
}

TEST(Functions, CrossEntropy) {
  EXPECT_TENSOR(nn::crossEntropy(x(), Tensor::from({2, 1}, {2})), "f64[2]",
                0.2413113, 2.8577012);
  EXPECT_TENSOR(nn::crossEntropy(x(), Tensor::from({-100, 3}, {2})), "f64[2]",
                0, std::nan(""));
}

TEST(Functions, CrossEntropyAndZLossAreAccurateForLargeLogits) {
  EXPECT_TENSOR(nn::crossEntropy(full({2}, 1e8), Tensor::scalar(0)), "f32[]",
                std::log(2));
  EXPECT_TENSOR(nn::zLoss(full({2}, 100)), "f32[]",
                std::pow(100 + std::log(2), 2));
}

TEST(Layers, RotaryTurnsHalvesOrNeighbours) {
  auto second = [](const nn::RotaryOptions &options) {
    return reshape(
        slice(nn::rotary(broadcastTo(arange(5, DType::F64) + 1, {1, 2, 1, 5}),
                         options),
              1, 1, 2),
        {5});
  };
  double c = std::cos(1), s = std::sin(1), slowC = std::cos(0.1),
         slowS = std::sin(0.1);
  EXPECT_TENSOR(second({4, 100}), "f64[5]", c - 3 * s, 2 * slowC - 4 * slowS,
                3 * c + s, 4 * slowC + 2 * slowS, 5);
  EXPECT_TENSOR(second({4, 100, true}), "f64[5]", c - 2 * s, 2 * c + s,
                3 * slowC - 4 * slowS, 4 * slowC + 3 * slowS, 5);
}

TEST(Layers, RelativePositionsUseT5sBuckets) {
  // For a query at 200, and keys this far ahead of it.
  auto buckets = [](bool causal) {
    Tensor row = take(squeeze(nn::RelativePositions{expandDims(arange(32), 1),
                                                    causal}(201, 401),
                              0),
                      Tensor::scalar(200));
    return take(
        row, 200 + Tensor::from(
                       {-200, -64, -63, -20, -8, -1, 0, 1, 15, 16, 200}, {11}));
  };
  EXPECT_TENSOR(buckets(false), "i32[11]", 15, 14, 13, 10, 8, 1, 0, 17, 25, 26,
                31);
  EXPECT_TENSOR(buckets(true), "i32[11]", 31, 26, 26, 17, 8, 1, 0, 0, 0, 0, 0);
}

TEST(Functions, CrossEntropyNeverGathersAShardedVocabulary) {
  std::mt19937 random(0);
  Tensors inputs = {randomTensor(random, {DType::F32, {6, 101}}, -9, 9),
                    randomTensor(random, {DType::I32, {6}}, 0, 101)};
  Function fn = [](const Tensors &in) {
    auto [loss, slope] = valueAndGrad([&](const Tensor &logits) {
      return mean(nn::crossEntropy(logits, in[1]));
    })(in[0]);
    return Tensors{loss, slope};
  };
  JitOptions options{.mesh = {{"x", 4}},
                     .shardings = {{"arg0.0", padded({none, "x"})}}};
  expectMatchesReference(fn, inputs, 1e-6, options);
  EXPECT_LT(must(jit(fn, options).compile(inputs)).summary().bytesSent, 200);
}

TEST(Layers, Values) {
  Tensor scale = Tensor::from({1., 2., -1.}, {3}),
         bias = Tensor::from({0., .5, 1.}, {3});
  EXPECT_TENSOR((nn::LayerNorm{scale, bias}(x())), "f64[2, 3]", -1.2247408, 0.5,
                -0.22474079, 1.4102167, -0.72627536, 1.797079);
  EXPECT_TENSOR(nn::RmsNorm{scale}(x()), "f64[2, 3]", -1.5118536, -0.75592679,
                -0.75592679, 1.726065, 0.2876775, 0);
  EXPECT_TENSOR((nn::Linear{x(), bias}(ones({2}, DType::BF16))), "bf16[3]", 1,
                0.25, 2);
  EXPECT_TENSOR(nn::Embedding{x()}(Tensor::scalar(1)), "f64[3]", 3, .25, 0);
  EXPECT_TENSOR(nn::Embedding{x()}.attend(scale), "f64[2]", -4, 3.5);
}

TEST(Layers, InitializersAndDropoutHaveTheirVariances) {
  auto variances = jit([](const Tensor &key) {
    Tensors all = {variance(nn::dropout(key, ones({500, 300}), 0.2))};
    for (const nn::Initializer &initializer :
         {nn::lecunNormal(), nn::heNormal(), nn::glorotUniform(),
          nn::normal(0.1)})
      all.push_back(variance(
          nn::Linear::create(key, {50, 10}, {300}, {.initializer = initializer})
              .weight));
    return stack(all) /
           Tensor::from({0.25, 1 / 500., 2 / 500., 2 / 800., 0.01}, {5});
  });
  EXPECT_THAT(valuesOf(must(variances(randomKey(0)))),
              ::testing::Each(::testing::DoubleNear(1, 0.02)));
}

TEST(Functions, SoftplusNeitherOverflowsNorKinks) {
  Tensor x = Tensor::from({-200.F, 0.F, 200.F}, {3});
  EXPECT_TENSOR(nn::softplus(x[1]), "f32[]", std::log(2));
  EXPECT_TENSOR(nn::logSigmoid(x), "f32[3]", -200, -std::log(2), 0);
  EXPECT_TENSOR(grad([](const Tensor &v) { return sum(nn::softplus(v)); })(x),
                "f32[3]", 0, 0.5, 1);
}

} // namespace
} // namespace weft::test
