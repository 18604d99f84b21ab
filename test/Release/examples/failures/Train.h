// The training loop that these examples share.

#ifndef EXAMPLES_TRAIN_H
#define EXAMPLES_TRAIN_H

#include "weft/Models/Config.h"
#include "weft/weft.h"

#include <iostream>

using namespace weft;

template <class Model>
auto makeStep(const models::ModelConfig &config, const Optimizer &optimizer,
              JitOptions options) {
  options.names = {"state", "batch"};
  options.batch.arguments = {"batch"};
  return jit(
      [=](const TrainState<Model> &state, const TokenBatch &batch) {
        auto [loss, grads] = valueAndGrad([&](const Model &model) {
          return mean(nn::crossEntropy(
              model.logits(models::Forward(config), batch), batch.targets));
        })(state.params);
        return std::pair(optimizer.apply(state, grads), loss);
      },
      options);
}

/// Compiles the step for a model that is never allocated.
template <class Create>
void plan(const char *title, Create create, const models::ModelConfig &config,
          const Shape &batch, const JitOptions &options) {
  AdamW adamw({});
  auto state = evalShape([&] { return adamw.init(create(config)); }).value();
  Tensor tokens = Tensor::abstract({DType::I32, batch});
  auto step = makeStep<decltype(state.params)>(config, adamw, options);
  absl::Status status =
      step.compile(abstractOf(state), TokenBatch{tokens, tokens}).status();
  std::cout << title << ": " << (status.ok() ? "compiles" : status.message())
            << "\n";
}

/// Trains a small model for a few steps.
template <class Create>
void train(Create create, const models::ModelConfig &config, JitOptions options,
           const Optimizer &optimizer = AdamW({1e-2})) {
  Batch batch = std::exchange(options.batch, {});
  auto state =
      jit([&] { return optimizer.init(create(config)); }, options)().value();
  options.batch = batch;
  auto step = makeStep<decltype(state.params)>(config, optimizer, options);
  Corpus corpus = Corpus::synthetic(10000, int32_t(config.vocabulary));
  std::vector<float> losses;
  for (int i = 0; i < 80; ++i) {
    auto [next, loss] =
        step(std::move(state), corpus.trainingBatch(0, i, 12, 16)).value();
    state = std::move(next);
    losses.push_back(*loss.template item<float>());
  }
  std::cout << (losses.back() < losses.front() / 2 ? "trains"
                                                   : "does not train")
            << ": loss " << losses.front() << " to " << losses.back() << "\n";
}

#endif // EXAMPLES_TRAIN_H
