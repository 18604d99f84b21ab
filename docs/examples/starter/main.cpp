// Usage: starter TEXT_FILE [STEPS]

#include "Loader.h"
#include "Transformer.h"

#include <iostream>

using namespace starter;

static Tensor loss(const Transformer &model, const Tensor &text) {
  Tensor inputs = slice(text, 1, 0, -1),
         targets = slice(text, 1, 1, Loader::Length);
  return mean(nn::crossEntropy(model(inputs), targets));
}

static absl::Status train(const std::string &path, int64_t steps) {
  WEFT_ASSIGN_OR_RETURN(Loader loader, Loader::open(path));
  AdamW adamw({.learningRate = cosineSchedule(
                   {.peak = 3e-3, .warmup = 20, .steps = steps, .end = 3e-4})});

  // All that decides the sharding. Another layout gives the same losses.
  JitOptions layout{
      .mesh = {{"data", 2}, {"tensor", 2}},
      .rules = {{"heads", "tensor"}, {"mlp", "tensor"}, {"embed", "data"}},
      .context = Context({.target = Target::Cpu})}; // Or Target::Cuda.
  auto init = jit(
      [&](const Tensor &seed) { return adamw.init(Transformer::create(seed)); },
      layout);

  layout.names = {"state", "text"};
  layout.batch = {.arguments = {"text"}, .axes = {"data"}};
  auto step = jit(
      [&](const TrainState<Transformer> &state, const Tensor &text) {
        auto [value, gradients] = valueAndGrad(loss)(state.params, text);
        return std::pair(
            adamw.apply(state, clipByGlobalNorm(gradients, 1.0).first), value);
      },
      layout);

  WEFT_ASSIGN_OR_RETURN(auto state, init(randomKey(0)));
  for (int64_t i = 1; i <= steps; ++i) {
    WEFT_ASSIGN_OR_RETURN(auto result, step(std::move(state), loader.next()));
    state = std::move(result.first);
    WEFT_ASSIGN_OR_RETURN(float value, result.second.item<float>());
    if (i == 1 || i % 50 == 0 || i == steps)
      std::cout << "step " << i << " loss " << value << "\n" << std::flush;
  }
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  absl::Status status =
      argc < 2
          ? invalidArgument("usage: starter TEXT_FILE [STEPS]")
          : train(argv[1], argc > 2 ? std::strtol(argv[2], nullptr, 10) : 1000);
  if (!status.ok())
    std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
