#include "Tensors.h"

namespace weft::test {
namespace {

TEST(Vision, NormsTakeTheirStatisticsOverTheRightElements) {
  Tensor x = Tensor::from({1.F, 3.F, 1.F, 3.F, 0.F, 8.F, 8.F, 0.F}, {2, 2, 2});
  nn::NormOptions exact{.epsilon = 0};
  EXPECT_TENSOR(nn::GroupNorm::create(2, 1, exact)(x), "f32[2, 2, 2]", -1, 1,
                -1, 1, -1, 1, 1, -1);
  EXPECT_TENSOR(nn::BatchNorm::Statistics::of(x).variance, "f32[2]", 10.25,
                8.25);
  EXPECT_TENSOR(nn::BatchNorm::Statistics::create(2)
                    .updated(nn::BatchNorm::Statistics::of(x), 0.5)
                    .mean,
                "f32[2]", 1.25, 1.75);
}

TEST(Vision, BatchNormSeesTheWholeBatchAndRefusesMicrobatches) {
  std::mt19937 random(0);
  Tensor x = randomTensor(random, {DType::F32, {4, 6, 6, 3}});
  nn::Conv layer =
      must(jit([] { return nn::Conv::create(randomKey(0), 3, 4, {3, 3}); })());
  auto gradient = [](bool isBatchNorm) {
    return grad([=](const nn::Conv &own, const Tensor &images) {
      return sum(sin(isBatchNorm ? nn::BatchNorm::create(4)(own(images))
                                 : nn::GroupNorm::create(4, 2)(own(images))));
    });
  };
  auto splitIn = [](int64_t microbatches) {
    return JitOptions{.names = {"layer", "x"},
                      .mesh = {{"data", 2}},
                      .batch = {{"x"}, "data", microbatches}};
  };
  for (bool isBatchNorm : {false, true})
    EXPECT_TRUE(isNear(
        must(jit(gradient(isBatchNorm), splitIn(isBatchNorm ? 1 : 2))(layer, x))
            .weight,
        must(
            jit(gradient(isBatchNorm), {.engine = Engine::Reference})(layer, x))
            .weight,
        1e-5));
  EXPECT_THAT(errorOf(jit(gradient(true), splitIn(2))(layer, x)),
              HasSubstr("statistic of the whole batch"));
}

TEST(Vision, TheDocsExampleSplitsImagesByRows) {
  auto features = [](const Tensor &key, const Tensor &images) {
    nn::Conv layer =
        nn::Conv::create(key, 3, 16, {3, 3}, {{.padding = Padding::Same}});
    nn::GroupNorm norm = nn::GroupNorm::create(16, 4);
    Tensor byRows = constrain(images, {none, "rows"});
    return maxPool(nn::relu(norm(layer(byRows))), {2, 2});
  };
  std::mt19937 random(0);
  expectMatchesReference(
      [&](const Tensors &in) { return Tensors{features(randomKey(0), in[0])}; },
      {randomTensor(random, {DType::F32, {2, 8, 6, 3}})}, 1e-5,
      {.mesh = {{"rows", 2}}});
}

} // namespace
} // namespace weft::test
