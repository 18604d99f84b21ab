#include "weft/Models/Trainer.h"

#include "weft/Models/Generator.h"
#include "weft/Trace/Creation.h"

#include "weft/Optim/Clipping.h"
#include "weft/Optim/Combinators.h"
#include "weft/Optim/Methods.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Indexing.h"
#include "weft/Trace/Inspection.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"

#include <bit>

namespace weft::models {

struct Trainer::Task {
  /// The streams of random numbers that come from the seed.
  enum Stream : uint8_t { Initial, Dropout };

  Tensor logits(const Weights &weights, const TokenBatch &batch,
                const Tensor &key, RouterTotals *routers = nullptr) const {
    Forward forward(recipe.model, key);
    forward.routers = routers;
    return network.logits(weights, forward, batch);
  }

  Tensor keyFor(Stream stream) const {
    return foldIn(randomKey(recipe.seed), int(stream));
  }

  Schedule schedule() const {
    int every = recipe.updateEvery;
    Decay decay{recipe.learningRate, recipe.warmup / every,
                recipe.steps / every, recipe.learningRate / 10};
    if (recipe.rateSchedule == Recipe::RateSchedule::Constant)
      return constantSchedule(decay.peak, decay.warmup);
    return recipe.rateSchedule == Recipe::RateSchedule::Cosine
               ? cosineSchedule(decay)
               : warmupStableDecaySchedule(
                     decay,
                     recipe.decaySteps.value_or(recipe.steps / 5) / every);
  }

  Optimizer optimizer() const {
    int every = recipe.updateEvery;
    Schedule rate = schedule();
    Optimizer method =
        AdamW({.learningRate = rate,
               .beta2 = 0.99,
               .weightDecay = recipe.weightDecay,
               .decays = [](const std::string &path, const Tensor &) {
                 return path.ends_with("weight") || path.ends_with("table");
               }});
    if (recipe.method == Recipe::Method::Muon)
      method = Muon({.learningRate = rate,
                     .weightDecay = recipe.weightDecay,
                     .consistentRms = 0.2,
                     .others = method,
                     .matrices = network.matrices});
    if (recipe.method == Recipe::Method::Sgd)
      method = Sgd({.learningRate = rate, .momentum = 0.9});
    if (recipe.method == Recipe::Method::Adafactor)
      method = Adafactor({.learningRate = rate});
    method =
        chain({recipe.clip > 0 ? clipping(recipe.clip) : chain({}), method});
    if (every > 1)
      method = multiSteps(method, every);
    return scalesLoss() ? dynamicLossScaling(method, {.scope = ""}) : method;
  }

  bool scalesLoss() const {
    const Precision &precision = recipe.model.precision;
    return precision.compute == DType::F16 || precision.weights == DType::F16 ||
           precision.reduction == DType::F16;
  }

  /// The loss is multiplied by this, and by the optimizer's scale. Together
  /// they start at a few times the number of tokens, so that the gradient of an
  /// activation is as large in any batch, and the first steps are not skipped.
  double fixedLossScale() const {
    constexpr uint64_t PerToken = 8, MostForWeights = 1 << 10;
    const Precision &precision = recipe.model.precision;
    uint64_t scale = PerToken * std::bit_floor(uint64_t(recipe.batch) *
                                               (spans ? spans->targetLength()
                                                      : recipe.length));
    // The gradients of weights are sums over the tokens.
    if (precision.weights == DType::F16 || precision.reduction == DType::F16)
      scale = std::min(scale, MostForWeights);
    return double(scale) / LossScaleOptions().initial;
  }

  Tensor loss(const Weights &weights, const TokenBatch &batch,
              const Tensor &key) const {
    RouterTotals routers;
    Tensor scores = logits(weights, batch, key, &routers),
           losses = nn::crossEntropy(scores, batch.targets),
           counts = batch.targets >= 0;
    if (recipe.zLoss > 0)
      losses += where(counts, recipe.zLoss * nn::zLoss(scores), 0);
    if (recipe.model.experts.capacityFactor > 0 && !routers.dropped.empty())
      tap(DroppedTokens, routers.dropped);
    Tensor average = sum(losses) / maximum(sum(counts), 1);
    return routers.loss.empty() ? average : average + routers.loss;
  }

  StepResult step(const State &state, const TokenBatch &batch) const {
    Tensor key = foldIn(keyFor(Dropout), state.step);
    if (scalesLoss())
      return scaledStep(state, batch, key);
    auto [value, gradients] = valueAndGrad([&](const Weights &weights) {
      return loss(weights, batch, key);
    })(state.params);
    return {optimizer().apply(state, gradients), value, globalNorm(gradients)};
  }

  StepResult scaledStep(const State &state, const TokenBatch &batch,
                        const Tensor &key) const {
    Tensor scale = lossScale(state.optimizer);
    auto [values, gradients] = valueAndGrad([&](const Weights &weights) {
      Tensor value = loss(weights, batch, key);
      return std::pair(value * (scale * fixedLossScale()), value);
    })(state.params);
    for (auto &[path, gradient] : gradients)
      gradient = gradient.astype(accumulatorOf(gradient.dtype())) *
                 (1 / fixedLossScale());
    return {optimizer().apply(state, gradients), values.second,
            globalNorm(gradients) / scale};
  }

  int64_t windowLength() const {
    return spans ? spans->windowLength() : recipe.length;
  }

  absl::StatusOr<TokenBatch> examplesOf(const TokenBatch &windows,
                                        uint64_t seed) const {
    return spans ? spans->apply(windows, seed) : windows;
  }

  Recipe recipe;
  JitOptions options;
  Network network;
  std::optional<SpanCorruption> spans;
};

static JitOptions named(JitOptions options, const Recipe &recipe,
                        std::string name, std::vector<std::string> arguments) {
  shareKeyHeads(options, recipe.model.keyHeads);
  bool hasBatch = std::ranges::count(arguments, "batch") != 0;
  options.batch.arguments.assign(hasBatch, "batch");
  options.batch.microbatches = hasBatch ? recipe.microbatches : 1;
  options.lossChunkTokens = hasBatch ? options.lossChunkTokens : 0;
  const Precision &precision = recipe.model.precision;
  if (name == "step") {
    options.precision = precision;
  } else if (hasBatch) {
    options.precision.roundActivations = precision.roundActivations;
    options.precision.allowTf32 = precision.allowTf32;
    options.precision.fp8Matmuls = precision.fp8Matmuls;
  }
  options.name = std::move(name);
  options.names = std::move(arguments);
  return options;
}

Trainer::Trainer(const std::shared_ptr<const Task> &task,
                 const JitOptions &options)
    : task(task),
      score(
          [=](const State &state, const TokenBatch &batch) {
            return std::pair(
                sum(nn::crossEntropy(task->logits(state.params, batch, {}),
                                     batch.targets)),
                sum(batch.targets >= 0));
          },
          named(options, task->recipe, "score", {"state", "batch"})),
      init(
          [=] {
            return task->optimizer().init(
                task->network.create(task->keyFor(Task::Initial)));
          },
          named(options, task->recipe, "init", {})),
      initFrom(
          [=](const Weights &weights) {
            return task->optimizer().init(weights);
          },
          named(options, task->recipe, "initFrom", {"weights"})),
      isFinite(
          [](const State &state) {
            Tensor verdict = ones({}, DType::Bool);
            for (const auto &[path, leaf] : treeLeaves(state))
              verdict = isFloat(leaf.dtype())
                            ? verdict & all(weft::isFinite(leaf))
                            : verdict;
            return verdict;
          },
          named(options, task->recipe, "isFinite", {"state"})),
      step(std::bind_front(&Task::step, task),
           named(options, task->recipe, "step", {"state", "batch"})) {}

absl::StatusOr<Trainer> Trainer::create(const Recipe &recipe,
                                        const JitOptions &options) {
  WEFT_RETURN_IF_ERROR(recipe.validate());
  WEFT_ASSIGN_OR_RETURN(Network network,
                        Network::of(recipe.design, recipe.model));
  auto task = std::make_shared<Task>(Task{recipe, options, std::move(network)});
  // The published models pad their table, past the tokenizer's last sentinel.
  constexpr int32_t T5Table = 32128, T5Tokens = 32100;
  if (auto size = int32_t(recipe.model.vocabulary); recipe.design == Design::T5)
    WEFT_RETURN_IF_ERROR(
        task->spans.emplace(recipe.length, size == T5Table ? T5Tokens : size)
            .validate());
  return Trainer(task, options);
}

Tensor Trainer::loss(const Weights &weights, const TokenBatch &batch,
                     const Tensor &dropoutKey) const {
  return task->loss(weights, batch, dropoutKey);
}

absl::Status Trainer::check(const Corpus &corpus) const {
  return corpus.check(task->recipe.model.vocabulary, task->recipe.batch,
                      task->windowLength(), task->options.context);
}

absl::StatusOr<TokenBatch> Trainer::batchAt(const Corpus &corpus,
                                            int64_t done) const {
  const Recipe &recipe = task->recipe;
  return task->examplesOf(corpus.trainingBatch(recipe.seed, done, recipe.batch,
                                               task->windowLength()),
                          (recipe.seed << 32) + done);
}

TokenBatch Trainer::abstractBatch() const {
  const Recipe &recipe = task->recipe;
  return {
      Tensor::abstract({DType::I32, {recipe.batch, recipe.length}}),
      Tensor::abstract({DType::I32,
                        {recipe.batch, task->spans ? task->spans->targetLength()
                                                   : recipe.length}})};
}

absl::StatusOr<double> Trainer::evaluate(const State &state,
                                         const Corpus &corpus) const {
  return evaluate(state, corpus, EvaluationOptions());
}

absl::StatusOr<double>
Trainer::evaluate(const State &state, const Corpus &corpus,
                  const EvaluationOptions &options) const {
  int64_t rows = task->recipe.batch, length = task->windowLength(),
          batches = corpus.heldOutBatches(rows, length);
  if (options.maxBatches < 0)
    return invalidArgument("cannot evaluate a negative number of batches");
  if (options.maxBatches > 0)
    batches = std::min(batches, options.maxBatches);
  double total = 0, count = 0;
  for (int64_t i = 0; i < batches; ++i) {
    if (options.goOn)
      WEFT_RETURN_IF_ERROR(options.goOn());
    WEFT_ASSIGN_OR_RETURN(
        TokenBatch batch,
        task->examplesOf(corpus.heldOutBatch(i, rows, length), i));
    WEFT_ASSIGN_OR_RETURN(auto sums, score(state, batch));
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
Trainer::sample(const State &state, std::vector<int32_t> prompt, int64_t count,
                int32_t limit, double temperature) const {
  const Recipe &recipe = task->recipe;
  int64_t given = std::ssize(prompt), length = recipe.length;
  WEFT_ASSIGN_OR_RETURN(
      Generator generator,
      Generator::create(recipe.design, recipe.model, length, task->options));
  while (count > 0) {
    int64_t seen = std::min(std::ssize(prompt), length / 2);
    WEFT_ASSIGN_OR_RETURN(
        std::vector more,
        generator.generate(state.params,
                           {Tokens(prompt.end() - seen, prompt.end())},
                           {.maxNewTokens = std::min(count, length - seen),
                            .temperature = temperature,
                            .seed = (recipe.seed << 32) + prompt.size(),
                            .vocabulary = limit}));
    prompt.insert(prompt.end(), more[0].begin(), more[0].end());
    count -= std::ssize(more[0]);
  }
  return std::vector(prompt.begin() + given, prompt.end());
}

} // namespace weft::models
