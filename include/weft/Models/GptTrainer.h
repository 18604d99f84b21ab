// Trains a Gpt to predict the next token, on a mesh.

#ifndef WEFT_MODELS_GPTTRAINER_H
#define WEFT_MODELS_GPTTRAINER_H

#include "weft/Data/Corpus.h"
#include "weft/Models/Gpt.h"
#include "weft/Optim/Optimizer.h"
#include "weft/Trace/Jit.h"

namespace weft::models {

struct GptRecipe {
  enum class Method : uint8_t { AdamW, Sgd };

  GptConfig model;
  int64_t batch = 12, length = 64;
  /// The rate warms up, and then falls along a cosine to a tenth at `steps`.
  double learningRate = 1e-3;
  int64_t warmup = 100, steps = 2000;
  Method method = Method::AdamW;
  /// Of the weight matrices and embeddings, under AdamW.
  double weightDecay = 0.1;
  double clip = 1;
  uint64_t seed = 0;

  static GptRecipe mini() { return {}; }
  static GptRecipe gpt2() { return {GptConfig::gpt2(), 4, 256, 6e-4}; }

  absl::Status validate() const;
};

/// Adds the rules and batch axes that give the axes of `options.mesh` their
/// meaning:
///
///   data     splits the batch
///   fsdp     splits the batch, and each parameter along "embed"
///   tensor   splits the heads, the MLP and the vocabulary
///
/// Refuses any other axis.
absl::StatusOr<JitOptions> withStandardAxes(JitOptions options);

class GptTrainer {
public:
  using State = TrainState<Gpt>;
  struct StepResult {
    State state;
    Tensor loss;
    /// Before clipping.
    Tensor gradientNorm;
    WEFT_FIELDS(state, loss, gradientNorm);
  };

  /// `options` gives the mesh, rules, batch axes and context; the trainer names
  /// the arguments "state" and "batch".
  static absl::StatusOr<GptTrainer> create(const GptRecipe &recipe,
                                           const JitOptions &options);

  /// The mean loss of a batch, inside jit.
  static Tensor loss(const GptConfig &config, const Gpt &model,
                     const TokenBatch &batch, const Tensor &dropoutKey = {});

  /// The state before the first step, made where it will live.
  Jitted<State()> init;
  Jitted<StepResult(State, TokenBatch)> step;

  /// The batch for the step that follows `done` others.
  TokenBatch batchAt(const Corpus &corpus, int64_t done) const {
    return corpus.trainingBatch(recipe.seed, done, recipe.batch, recipe.length);
  }
  TokenBatch abstractBatch() const;

  /// The mean loss of all the held-out tokens.
  absl::StatusOr<double> evaluate(const State &state,
                                  const Corpus &corpus) const;

  /// Draws `count` tokens below `limit` to follow `prompt`, which is not empty.
  absl::StatusOr<std::vector<int32_t>> sample(const State &state,
                                              std::vector<int32_t> prompt,
                                              int64_t count, int32_t limit,
                                              double temperature = 0.8) const;

private:
  GptTrainer(const GptRecipe &recipe, const JitOptions &options);

  GptRecipe recipe;
  /// The sum of the losses, and how many there are.
  Jitted<std::pair<Tensor, Tensor>(State, TokenBatch)> score;
  Jitted<Tensor(State, Tensor, Tensor, Tensor, int32_t, double)> draw;
};

} // namespace weft::models

#endif // WEFT_MODELS_GPTTRAINER_H
