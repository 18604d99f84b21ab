// Rematerializing a layer puts bf16 weights, f32 activations and integers
// through one barrier. That is valid. Summing the gradients in bf16 is too, but
// earns a warning.

#include "Train.h"
#include "weft/Models/GptJ.h"
#include "weft/Models/Presets.h"

int main() {
  auto mixed = jit([] {
    return optimizationBarrier(
        std::tuple(ones({2}, DType::BF16), ones({2}), arange(2)));
  });
  auto [weights, activations, ids] = mixed().value();
  std::cout << weights << ", " << activations << ", " << ids << "\n";

  auto create = [](const models::ModelConfig &config) {
    return models::GptJ::create(randomKey(0), config);
  };
  JitOptions options{.mesh = {{"tensor", 8}},
                     .rules = {{"heads", "tensor"},
                               {"key_heads", "tensor"},
                               {"mlp", "tensor"},
                               {"vocab", "tensor"}},
                     .batch = {.microbatches = 16},
                     .context = Context({.sink = [](const Diagnostic &warning) {
                       std::cout << toString(warning) << "\n";
                     }})};
  models::ModelConfig large = models::preset("gpt-j-6b")->model;
  large.precision.weights = DType::BF16;
  plan("gpt-j-6b", create, large, {16, 2048}, options);

  options.precision.reduction = DType::BF16;
  train(
      create,
      {2, 64, 8, 8, 8, 128, 32, 16, true, 0, {DType::BF16, DType::BF16}, true},
      options);
}
