#include "weft/Models/GptTrainer.h"

#include "weft/NN/Functions.h"
#include "weft/Optim/Clipping.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Indexing.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"

#include <cmath>

namespace weft::models {

absl::Status GptRecipe::validate() const {
  constexpr int64_t MaxBatch = 1 << 24,
                    MaxSteps = std::numeric_limits<int32_t>::max();
  WEFT_RETURN_IF_ERROR(model.validate());
  if (batch < 1 || batch > MaxBatch)
    return invalidArgument("expected a batch size from 1 to ", MaxBatch,
                           ", but found ", batch);
  if (length < 1 || length > model.context)
    return invalidArgument("expected a sequence length from 1 to ",
                           model.context, ", but found ", length);
  for (auto [name, count] :
       {std::pair("steps", steps), {"warm-up steps", warmup}})
    if (count < 0 || count > MaxSteps)
      return invalidArgument("expected 0 to ", MaxSteps, " ", name,
                             ", but found ", count);
  for (auto [name, value] : {std::pair("learning rate", learningRate),
                             {"weight decay", weightDecay},
                             {"clip", clip}})
    if (!std::isfinite(value) || value < 0)
      return invalidArgument("expected a finite ", name,
                             " of at least 0, but found ", value);
  return absl::OkStatus();
}

absl::StatusOr<JitOptions> withStandardAxes(JitOptions options) {
  for (const Mesh::Dimension &axis : options.mesh.axes()) {
    if (axis.name == "data" || axis.name == "fsdp")
      options.batch.axes.names.emplace_back(axis.name);
    if (axis.name == "fsdp")
      options.rules.push_back({"embed", "fsdp"});
    else if (axis.name == "tensor")
      for (const char *name : {"heads", "key_heads", "mlp", "vocab"})
        options.rules.push_back({name, "tensor"});
    else if (axis.name != "data")
      return invalidArgument(
          "expected the mesh axes data, fsdp and tensor, but found '",
          axis.name, "'");
  }
  return options;
}

/// The streams of random numbers that come from the seed.
enum Stream : uint8_t { Weights, Dropout, Samples };

static Tensor keyFor(const GptRecipe &recipe, Stream stream) {
  return foldIn(randomKey(recipe.seed), int(stream));
}

static Optimizer optimizerFor(const GptRecipe &recipe) {
  Schedule rate = cosineSchedule({recipe.learningRate, recipe.warmup,
                                  recipe.steps, recipe.learningRate / 10});
  if (recipe.method == GptRecipe::Method::Sgd)
    return Sgd({.learningRate = rate, .momentum = 0.9});
  return AdamW({.learningRate = rate,
                .beta2 = 0.99,
                .weightDecay = recipe.weightDecay,
                .decays = [](const std::string &path, const Tensor &) {
                  return path.ends_with("weight") || path.ends_with("table");
                }});
}

static JitOptions named(JitOptions options, std::string name,
                        std::vector<std::string> arguments) {
  options.batch.arguments.assign(std::ranges::count(arguments, "batch"),
                                 "batch");
  options.name = std::move(name);
  options.names = std::move(arguments);
  return options;
}

Tensor GptTrainer::loss(const GptConfig &config, const Gpt &model,
                        const TokenBatch &batch, const Tensor &dropoutKey) {
  return mean(nn::crossEntropy(model.logits(config, batch.inputs, dropoutKey),
                               batch.targets));
}

static GptTrainer::StepResult takeStep(const GptRecipe &recipe,
                                       const GptTrainer::State &state,
                                       const TokenBatch &batch) {
  auto [loss, gradients] = valueAndGrad([&](const Gpt &model) {
    return GptTrainer::loss(recipe.model, model, batch,
                            foldIn(keyFor(recipe, Dropout), state.step));
  })(state.params);
  auto [clipped, norm] = clipByGlobalNorm(gradients, recipe.clip);
  return {optimizerFor(recipe).apply(state, clipped), loss, norm};
}

GptTrainer::GptTrainer(const GptRecipe &recipe, const JitOptions &options)
    : init(
          [=] {
            return optimizerFor(recipe).init(
                Gpt::create(keyFor(recipe, Weights), recipe.model));
          },
          named(options, "init", {})),
      step(std::bind_front(takeStep, recipe),
           named(options, "step", {"state", "batch"})),
      recipe(recipe),
      score(
          [=](const State &state, const TokenBatch &batch) {
            Tensor losses = nn::crossEntropy(
                state.params.logits(recipe.model, batch.inputs), batch.targets);
            return std::pair(sum(losses), sum(batch.targets >= 0));
          },
          named(options, "score", {"state", "batch"})),
      draw(
          [=](const State &state, const Tensor &window, const Tensor &last,
              const Tensor &number, int32_t limit, double temperature) {
            Tensor logits = state.params.tokens.attend(
                take(state.params.features(recipe.model, window), last, 1));
            return randomCategorical(foldIn(keyFor(recipe, Samples), number),
                                     slice(logits, -1, 0, limit) / temperature);
          },
          named(
              options, "draw",
              {"state", "window", "last", "number", "limit", "temperature"})) {}

absl::StatusOr<GptTrainer> GptTrainer::create(const GptRecipe &recipe,
                                              const JitOptions &options) {
  WEFT_RETURN_IF_ERROR(recipe.validate());
  return GptTrainer(recipe, options);
}

TokenBatch GptTrainer::abstractBatch() const {
  Tensor tokens = Tensor::abstract({DType::I32, {recipe.batch, recipe.length}});
  return {tokens, tokens};
}

absl::StatusOr<double> GptTrainer::evaluate(const State &state,
                                            const Corpus &corpus) const {
  double total = 0, count = 0;
  for (int64_t i = 0; i < corpus.heldOutBatches(recipe.batch, recipe.length);
       ++i) {
    WEFT_ASSIGN_OR_RETURN(
        auto sums,
        score(state, corpus.heldOutBatch(i, recipe.batch, recipe.length)));
    WEFT_ASSIGN_OR_RETURN(double losses, sums.first.item<double>());
    WEFT_ASSIGN_OR_RETURN(double tokens, sums.second.item<double>());
    total += losses;
    count += tokens;
  }
  if (count == 0)
    return invalidArgument("the data has too few tokens to hold any out");
  return total / count;
}

absl::StatusOr<std::vector<int32_t>>
GptTrainer::sample(const State &state, std::vector<int32_t> prompt,
                   int64_t count, int32_t limit, double temperature) const {
  int64_t given = std::ssize(prompt);
  if (given == 0)
    return invalidArgument("expected a prompt of at least one token");
  for (int64_t i = 0; i < count; ++i) {
    int64_t seen = std::min<int64_t>(std::ssize(prompt), recipe.length);
    std::vector<int32_t> window(prompt.end() - seen, prompt.end());
    window.resize(recipe.length);
    WEFT_ASSIGN_OR_RETURN(Tensor next,
                          draw(state, Tensor::from(window, {1, recipe.length}),
                               Tensor::scalar(seen - 1), Tensor::scalar(i),
                               limit, temperature));
    WEFT_ASSIGN_OR_RETURN(prompt.emplace_back(), next.item<int32_t>());
  }
  return std::vector(prompt.begin() + given, prompt.end());
}

} // namespace weft::models
