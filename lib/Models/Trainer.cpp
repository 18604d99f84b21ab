#include "weft/Models/Trainer.h"

#include "weft/Models/Gpt2.h"
#include "weft/Models/GptJ.h"
#include "weft/Models/GptNeo.h"
#include "weft/Models/Llama.h"
#include "weft/Models/MaxText.h"
#include "weft/Models/T5.h"
#include "weft/Optim/Clipping.h"
#include "weft/Optim/Combinators.h"
#include "weft/Optim/Methods.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Indexing.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"

namespace weft::models {

absl::StatusOr<JitOptions> withStandardAxes(JitOptions options) {
  for (const Mesh::Dimension &axis : options.mesh.axes()) {
    if (axis.name == "data" || axis.name == "fsdp")
      options.batch.axes.names.emplace_back(axis.name);
    if (axis.name == "fsdp")
      options.rules.push_back({"embed", "fsdp"});
    else if (axis.name == "tensor")
      for (const char *name : {"heads", "key_heads", "mlp", "vocab"})
        options.rules.push_back({name, "tensor"});
    else if (axis.name == "seq")
      options.batch.sequenceAxes = "seq";
    else if (axis.name != "data")
      return invalidArgument(
          "expected the mesh axes data, fsdp, tensor and seq, but found '",
          axis.name, "'");
  }
  // A table of positions is meant to stay whole.
  if (options.mesh.find("tensor") && !options.mesh.find("fsdp"))
    options.rules.push_back({"embed", none});
  return options;
}

struct Trainer::Task {
  /// The streams of random numbers that come from the seed.
  enum Stream : uint8_t { Initial, Dropout, Samples };

  template <class Model>
  absl::Status use() {
    auto createModel = [config = recipe.model](const Tensor &key) {
      return Model::create(key, config);
    };
    WEFT_ASSIGN_OR_RETURN(Model prototype,
                          evalShape(createModel, randomKey(0)));
    create = [=](const Tensor &key) {
      auto leaves = treeLeaves(createModel(key));
      return Weights(leaves.begin(), leaves.end());
    };
    logits = [=, config = recipe.model](const Weights &weights,
                                        const TokenBatch &batch,
                                        const Tensor &key) {
      auto find = [&](const std::string &path, const Tensor &) {
        return weights.contains(path)
                   ? weights.at(path)
                   : Tensor::invalid("the weights have no '" + path + "'");
      };
      return treeMap(find, prototype).logits(Forward(config, key), batch);
    };
    return absl::OkStatus();
  }

  Tensor keyFor(Stream stream) const {
    return foldIn(randomKey(recipe.seed), int(stream));
  }

  Optimizer optimizer() const {
    int every = recipe.updateEvery;
    Schedule rate =
        cosineSchedule({recipe.learningRate, recipe.warmup / every,
                        recipe.steps / every, recipe.learningRate / 10});
    Optimizer method =
        AdamW({.learningRate = rate,
               .beta2 = 0.99,
               .weightDecay = recipe.weightDecay,
               .decays = [](const std::string &path, const Tensor &) {
                 return path.ends_with("weight") || path.ends_with("table");
               }});
    if (recipe.method == Recipe::Method::Sgd)
      method = Sgd({.learningRate = rate, .momentum = 0.9});
    if (recipe.method == Recipe::Method::Adafactor)
      method = Adafactor({.learningRate = rate});
    method = chain({clipping(recipe.clip), method});
    return every > 1 ? multiSteps(method, every) : method;
  }

  Tensor loss(const Weights &weights, const TokenBatch &batch,
              const Tensor &key) const {
    Tensor scores = logits(weights, batch, key),
           losses = nn::crossEntropy(scores, batch.targets),
           counts = batch.targets >= 0;
    if (recipe.zLoss > 0)
      losses += where(counts, recipe.zLoss * nn::zLoss(scores), 0);
    return sum(losses) / maximum(sum(counts), 1);
  }

  StepResult step(const State &state, const TokenBatch &batch) const {
    Tensor key = foldIn(keyFor(Dropout), state.step);
    auto [value, gradients] = valueAndGrad([&](const Weights &weights) {
      return loss(weights, batch, key);
    })(state.params);
    return {optimizer().apply(state, gradients), value, globalNorm(gradients)};
  }

  int64_t windowLength() const {
    return spans ? spans->windowLength() : recipe.length;
  }

  absl::StatusOr<TokenBatch> examplesOf(const TokenBatch &windows,
                                        uint64_t seed) const {
    return spans ? spans->apply(windows, seed) : windows;
  }

  Recipe recipe;
  std::optional<SpanCorruption> spans;
  std::function<Weights(const Tensor &key)> create;
  std::function<Tensor(const Weights &, const TokenBatch &, const Tensor &key)>
      logits;
};

/// With fewer key heads than devices, neighbours that share one each hold it.
static void shareKeyHeads(JitOptions &options, int64_t keyHeads) {
  for (LogicalRule &rule : options.rules)
    if (absl::StatusOr axes = resolve(rule.axes, options.mesh);
        rule.name == "key_heads" && axes.ok() && sizeOf(*axes) % keyHeads == 0)
      rule.axes = describe(dividingPrefix(*axes, keyHeads), options.mesh);
}

static JitOptions named(JitOptions options, const Recipe &recipe,
                        std::string name, std::vector<std::string> arguments) {
  shareKeyHeads(options, recipe.model.keyHeads);
  bool hasBatch = std::ranges::count(arguments, "batch") != 0;
  options.batch.arguments.assign(hasBatch, "batch");
  options.batch.microbatches = hasBatch ? recipe.microbatches : 1;
  if (name == "step")
    options.precision = recipe.model.precision;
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
      draw(
          [=](const State &state, const Tensor &window, const Tensor &last,
              const Tensor &number, int32_t limit, double temperature) {
            Tensor logits =
                take(task->logits(state.params, {window, window}, {}), last, 1);
            return randomCategorical(
                foldIn(task->keyFor(Task::Samples), number),
                slice(logits, -1, 0, limit) / temperature);
          },
          named(options, task->recipe, "draw",
                {"state", "window", "last", "number", "limit", "temperature"})),
      init(
          [=] {
            return task->optimizer().init(
                task->create(task->keyFor(Task::Initial)));
          },
          named(options, task->recipe, "init", {})),
      step(std::bind_front(&Task::step, task),
           named(options, task->recipe, "step", {"state", "batch"})) {}

absl::StatusOr<Trainer> Trainer::create(const Recipe &recipe,
                                        const JitOptions &options) {
  WEFT_RETURN_IF_ERROR(recipe.validate());
  auto task = std::make_shared<Task>(Task{recipe});
  if (recipe.design == Design::T5)
    task->spans.emplace(recipe.length, int32_t(recipe.model.vocabulary));
  // In the order of Design.
  constexpr std::array Designs = {&Task::use<Gpt2>,    &Task::use<GptNeo>,
                                  &Task::use<GptJ>,    &Task::use<Llama>,
                                  &Task::use<MaxText>, &Task::use<T5>};
  WEFT_RETURN_IF_ERROR(std::invoke(Designs[size_t(recipe.design)], task));
  return Trainer(task, options);
}

Tensor Trainer::loss(const Weights &weights, const TokenBatch &batch,
                     const Tensor &dropoutKey) const {
  return task->loss(weights, batch, dropoutKey);
}

absl::Status Trainer::check(const Corpus &corpus) const {
  return corpus.check(task->recipe.model.vocabulary, task->windowLength());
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
  int64_t rows = task->recipe.batch, length = task->windowLength();
  double total = 0, count = 0;
  for (int64_t i = 0; i < corpus.heldOutBatches(rows, length); ++i) {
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
  int64_t given = std::ssize(prompt), length = task->recipe.length;
  if (given == 0 || task->spans)
    return invalidArgument("expected a prompt of at least one token, and a "
                           "model that predicts the next");
  for (int64_t i = 0; i < count; ++i) {
    int64_t seen = std::min<int64_t>(std::ssize(prompt), length);
    std::vector<int32_t> window(prompt.end() - seen, prompt.end());
    window.resize(length);
    WEFT_ASSIGN_OR_RETURN(Tensor next,
                          draw(state, Tensor::from(window, {1, length}),
                               Tensor::scalar(seen - 1), Tensor::scalar(i),
                               limit, temperature));
    WEFT_ASSIGN_OR_RETURN(prompt.emplace_back(), next.item<int32_t>());
  }
  return std::vector(prompt.begin() + given, prompt.end());
}

} // namespace weft::models
