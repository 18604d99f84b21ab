// The code of docs/pipelines.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

using Layers = std::vector<nn::Linear>;

static Tensor loss(const Layers &layers, const Tensor &x) {
  Tensor y = x;
  for (const nn::Linear &layer : layers) {
    y = y + tanh(layer(y));
    endStage();
  }
  return mean(square(y - sin(x)));
}

static absl::Status run() {
  JitOptions options = {.names = {"state", "x"},
                        .mesh = {{"stage", 3}, {"data", 2}},
                        .batch = {{"x"}, "data", /*microbatches=*/8}};
  AdamW adamw({.learningRate = 1e-2});
  auto train = [&](const TrainState<Layers> &state, const Tensor &x) {
    auto [value, grads] = valueAndGrad(loss)(state.params, x);
    return std::pair(adamw.apply(state, grads), value);
  };
  auto init = [&] {
    Layers layers;
    for (int i = 0; i < 7; ++i)
      layers.push_back(nn::Linear::create(randomKey(i), 64, 64));
    return std::pair(adamw.init(layers), randomNormal(randomKey(7), {256, 64}));
  };

  for (const JitOptions &layout : {JitOptions(), options}) {
    auto step = jit(train, layout);
    WEFT_ASSIGN_OR_RETURN(auto made, jit(init, {.mesh = layout.mesh})());
    auto &[state, x] = made;
    Tensor value;
    for (int i = 0; i < 10; ++i) {
      WEFT_ASSIGN_OR_RETURN(std::tie(state, value), step(std::move(state), x));
    }
    std::cout << "loss " << *value.item<float>() << ", last layer on "
              << toString(state.params[6].weight.stages()) << "\n";
  }
  return absl::OkStatus();
}

int main() {
  absl::Status status = run();
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
