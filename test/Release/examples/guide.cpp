// The code of docs/guide.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

static absl::Status tensorsAndJit() {
  auto norms = jit([](const Tensor &x) { return sum(square(x), -1); });

  std::vector<float> values = {1, 2, 3, 4};
  WEFT_ASSIGN_OR_RETURN(Tensor y, norms(Tensor::from(values, {2, 2})));
  std::cout << y << "\n"; // f32[2] [5, 25]
  WEFT_ASSIGN_OR_RETURN(std::vector<float> host, y.toVector<float>());

  std::cout << host[0] + host[1] << "\n";
  std::cout << "compiled " << norms.compileCount() << " time\n";
  return absl::OkStatus();
}

static void errors() {
  auto bad = jit([] { return tanh(matmul(ones({2, 3}), ones({2, 3}))); });
  std::cout << bad().status().message() << "\n";
}

struct Model {
  nn::Embedding embedding;
  std::vector<nn::Linear> layers;
  WEFT_FIELDS(embedding, layers);
};

static Model createModel(const Tensor &key) {
  return {nn::Embedding::create(foldIn(key, 0), 256, 16),
          {nn::Linear::create(foldIn(key, 1), 16, 16)}};
}

static Tensor loss(const Model &model, const TokenBatch &batch) {
  Tensor x = model.embedding(batch.inputs);
  for (const nn::Linear &layer : model.layers)
    x += nn::gelu(layer(x));
  return mean(nn::crossEntropy(model.embedding.attend(x), batch.targets));
}

static absl::Status training() {
  Corpus corpus = Corpus::synthetic(1000, 256);
  int steps = 3;

  AdamW adamw({.learningRate = cosineSchedule({1e-3, 100, steps})});
  auto init = jit([&](Tensor key) { return adamw.init(createModel(key)); });
  auto step = jit([&](TrainState<Model> state, TokenBatch batch) {
    auto [value, grads] = valueAndGrad(loss)(state.params, batch);
    auto [clipped, norm] = clipByGlobalNorm(grads, 1.0);
    return std::pair(adamw.apply(state, clipped), value);
  });

  WEFT_ASSIGN_OR_RETURN(auto state, init(randomKey(0)));
  for (int i = 0; i < steps; ++i) {
    TokenBatch batch = corpus.trainingBatch(0, i, 8, 32);
    WEFT_ASSIGN_OR_RETURN(auto result, step(std::move(state), batch));
    state = std::move(result.first);
  }

  WEFT_ASSIGN_OR_RETURN(int done, state.step.item<int>());
  std::cout << "step " << done << "\n";
  return absl::OkStatus();
}

int main() {
  absl::Status status = tensorsAndJit();
  errors();
  status.Update(training());
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
