// An update is applied at every fourth call. f32 statistics promote it, while
// the other branch gives bf16 zeros.

#include "Train.h"
#include "weft/Models/Presets.h"
#include "weft/Models/T5.h"

using models::T5;

static T5 scaleByRms(const T5 &grads) {
  return treeMap(
      [](const Tensor &g) {
        return g * rsqrt(mean(square(g.astype(DType::F32))) + 1e-30);
      },
      grads);
}

int main() {
  models::ModelConfig config = models::preset("t5-small")->model;
  config.precision.weights = DType::BF16;
  auto create = [](const models::ModelConfig &sizes) {
    return T5::create(randomKey(0), sizes);
  };
  T5 grads = evalShape([&] { return create(config); }).value();

  for (bool isMended : {false, true}) {
    auto everyFourth = jit([&](const T5 &g, const Tensor &call) {
      auto nothing = [&] {
        return treeMap([](const Tensor &x) { return zerosLike(x); }, g);
      };
      auto update = [&] {
        return isMended ? astypeLike(scaleByRms(g), g) : scaleByRms(g);
      };
      return cond(call % 4 != 3, nothing, update);
    });
    absl::Status status =
        everyFourth.compile(grads, Tensor::scalar(0)).status();
    std::cout << (status.ok() ? "with astypeLike: compiles" : status.message())
              << "\n";
  }

  // Weft's own wrapper needs no cast.
  train(create,
        {.layers = 1, .vocabulary = 32, .precision = {.weights = DType::BF16}},
        {}, multiSteps(Adafactor({0.05}), 2));
}
