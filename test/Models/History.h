// Trains a model for a few steps, to compare one layout with another.

#ifndef WEFT_TEST_MODELS_HISTORY_H
#define WEFT_TEST_MODELS_HISTORY_H

#include "Tensors.h"
#include "weft/Models/Trainer.h"

namespace weft::test {

inline JitOptions optionsFor(const std::string &mesh,
                             Uneven uneven = Uneven::Reject) {
  return must(models::withStandardAxes({.mesh = must(Mesh::parse(mesh)),
                                        .uneven = uneven,
                                        .warnings = Warnings::AreErrors}));
}

struct History {
  std::vector<Tensor> losses, norms;
  models::Weights firstGradients;
};

inline History train(const models::Recipe &recipe, JitOptions options,
                     int steps) {
  using namespace models;
  Corpus corpus = Corpus::synthetic(1 << 14, 64);
  Trainer trainer = must(Trainer::create(recipe, options));
  Trainer::State state = must(trainer.init());

  History history;
  options.names = {"model", "batch"};
  options.batch = {{"batch"}, options.batch.axes, recipe.microbatches};
  auto loss = [&](const Weights &model, const TokenBatch &batch) {
    return trainer.loss(model, batch, randomKey(1));
  };
  history.firstGradients = must(
      jit(grad(loss), options)(state.params, must(trainer.batchAt(corpus, 0))));
  for (int step = 0; step < steps; ++step) {
    auto result = must(
        trainer.step(std::move(state), must(trainer.batchAt(corpus, step))));
    state = std::move(result.state);
    history.losses.push_back(result.loss);
    history.norms.push_back(result.gradientNorm);
  }
  EXPECT_LE(trainer.step.compileCount(), 1);
  for (const auto &[path, leaf] : treeLeaves(state))
    EXPECT_TRUE(replicasAgree(leaf)) << path;
  return history;
}

inline void expectSame(const History &actual, const History &expected,
                       double tolerance) {
  for (size_t step = 0; step < expected.losses.size(); ++step) {
    EXPECT_TRUE(isNear(actual.losses[step], expected.losses[step], tolerance))
        << "step " << step;
    EXPECT_TRUE(isNear(actual.norms[step], expected.norms[step], tolerance))
        << "step " << step;
  }
  double largest = 0;
  for (const auto &[path, gradient] : expected.firstGradients)
    for (double value : valuesOf(gradient))
      largest = std::max(largest, std::abs(value));
  for (const auto &[path, gradient] : expected.firstGradients)
    EXPECT_TRUE(
        isNear(actual.firstGradients.at(path), gradient, tolerance, largest))
        << path;
}

} // namespace weft::test

#endif // WEFT_TEST_MODELS_HISTORY_H
