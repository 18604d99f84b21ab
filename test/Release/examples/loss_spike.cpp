// Tracks down a loss spike. One token of the data is rare, and its embedding is
// zero, which a norm without an epsilon cannot stand.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

struct Model {
  nn::Embedding embedding;
  /// Stacked, for a scan.
  Tensor layers;
  WEFT_FIELDS(embedding, layers)
};

static Tensor loss(const Model &model, const TokenBatch &batch,
                   double epsilon) {
  auto layer = remat([&](const Tensor &x, const Tensor &weight) {
    Tensor size = tap("size", mean(square(x), -1, KeepDims::Yes));
    return x + tanh(matmul(x * rsqrt(size + epsilon), weight));
  });
  Tensor x = fold(layer, tapGradient("embedded", model.embedding(batch.inputs)),
                  model.layers);
  return mean(nn::crossEntropy(model.embedding.attend(x), batch.targets));
}

int main() {
  Sgd sgd({.learningRate = 0.1});
  auto train = [&](const TrainState<Model> &state, const TokenBatch &batch,
                   double epsilon) {
    auto [value, grads] = valueAndGrad(loss)(state.params, batch, epsilon);
    return std::pair(sgd.apply(state, grads), value);
  };
  JitOptions options{.mesh = {{"data", 2}}, .batch = {{"arg1"}, {"data"}, 2}};
  auto step = jit(train, options);
  auto state =
      jit([&] {
        return sgd.init(Model{nn::Embedding::create(randomKey(0), 16, 8),
                              0.3 * randomNormal(randomKey(1), {3, 8, 8})});
      })()
          .value();

  Corpus corpus = Corpus::synthetic(1000, 16);
  for (int i = 1; i <= 10; ++i) {
    TokenBatch batch = corpus.trainingBatch(0, i, 4, 2);
    if (i == 7) // Token 16 has no row in the table, so it reads as zeros.
      batch.inputs = Tensor::from({1, 2, 3, 4, 5, 16, 7, 8}, {4, 2});
    auto [next, value] = step(state, batch, 0).value();
    if (std::isfinite(*value.item<float>())) {
      state = next;
      continue;
    }
    std::cout << "step " << i << " has a loss that is not finite\n";

    // The same step again, on the same mesh, watched.
    options.checkFinite = true;
    options.onTap = [](const std::string &name, const Tensor &tapped) {
      std::vector<float> values = *tapped.toVector<float>();
      if (auto zero = std::ranges::find(values, 0); zero != values.end())
        std::cout << name << " " << tapped.type() << " is 0 at element "
                  << zero - values.begin() << "\n";
    };
    std::cout << jit(train, options)(state, batch, 0).status().message()
              << "\n";

    options.onTap = {};
    std::cout << "with an epsilon: "
              << jit(train, options)(state, batch, 1e-5).status() << "\n";
  }
}
