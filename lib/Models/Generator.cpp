#include "weft/Models/Generator.h"

#include "weft/Trace/ControlFlow.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Indexing.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"

namespace weft::models {
namespace {

struct Rows {
  /// [rows, length], with each row's tokens at its start.
  Tensor tokens;
  /// How many those are, and may become.
  Tensor lengths, ends;
  WEFT_FIELDS(tokens, lengths, ends)
};

struct Sampling {
  Tensor key, temperature, topP, vocabulary;
  /// A bool for each token.
  Tensor stops;
  WEFT_FIELDS(key, temperature, topP, vocabulary, stops)
};

struct Progress {
  Rows rows;
  std::vector<Tensor> cache;
  Tensor round;
  WEFT_FIELDS(rows, cache, round)
};

/// The largest probability such that those at least as large have `mass`
/// together. A search over its bits needs no sort, and so no gather of a split
/// vocabulary.
Tensor thresholdFor(const Tensor &probabilities, const Tensor &mass) {
  Tensor needed = mass * sum(probabilities, -1, KeepDims::Yes);
  auto refine = [&](const Tensor &bits, const Tensor &place) {
    Tensor more = bits | shiftLeft(1, place);
    return where(
        sum(where(probabilities >= bitcast(more, DType::F32), probabilities, 0),
            -1, KeepDims::Yes) >= needed,
        more, bits);
  };
  return bitcast(fold(refine, zeros(needed.shape(), DType::I32), arange(30),
                      {.reverse = true}),
                 DType::F32);
}

/// `logits` are [rows, 1, vocabulary].
Tensor draw(const Tensor &logits, const Sampling &sampling,
            const Tensor &round) {
  Tensor allowed = where(arange(logits.shape()[-1]) < sampling.vocabulary,
                         logits.astype(DType::F32), -HUGE_VAL);
  return cond(
      sampling.temperature == 0, [&] { return argmax(allowed); },
      [&] {
        Tensor scaled =
            (allowed - max(allowed, -1, KeepDims::Yes)) / sampling.temperature;
        Tensor kept = cond(
            sampling.topP >= 1, [&] { return scaled; },
            [&] {
              Tensor probabilities = softmax(scaled);
              return where(probabilities >=
                               thresholdFor(probabilities, sampling.topP),
                           scaled, -HUGE_VAL);
            });
        return randomCategorical(foldIn(sampling.key, round), kept);
      });
}

Progress advance(Progress progress, const Tensor &logits,
                 const Sampling &sampling) {
  auto &[tokens, lengths, ends] = progress.rows;
  Tensor next = draw(logits, sampling, progress.round), isLive = lengths < ends;
  tokens =
      where(iota(tokens.shape(), 1) == expandDims(lengths, 1), next, tokens);
  lengths += isLive;
  ends = where(squeeze(take(sampling.stops, next), 1), lengths, ends);
  progress.round += 1;
  return progress;
}

Rows run(const Network &network, const Weights &weights, const Rows &prompts,
         const Sampling &sampling) {
  // What the first pass caches past a prompt's end is overwritten before it is
  // seen.
  Decoding first{.last = expandDims(prompts.lengths - 1, 1)};
  Tensor logits =
      network.logits(weights, Forward(network.config, first), {prompts.tokens});
  return whileLoop(
             [](const Progress &now) {
               return any(now.rows.lengths < now.rows.ends);
             },
             [&](const Progress &now) {
               Decoding step{.positions = expandDims(now.rows.lengths - 1, 1),
                             .cache = now.cache};
               Tensor next = network.logits(
                   weights, Forward(network.config, step),
                   {takeAlong(now.rows.tokens, step.positions, 1)});
               return advance({now.rows, step.cache, now.round}, next,
                              sampling);
             },
             advance({prompts, first.cache, zeros({}, DType::I32)}, logits,
                     sampling))
      .rows;
}

} // namespace

struct Generator::State {
  absl::Status check(const std::vector<Tokens> &prompts,
                     const GenerateOptions &options) const {
    if (!std::isfinite(options.temperature) || options.temperature < 0 ||
        std::isnan(options.topP) || options.topP <= 0 || options.topP > 1 ||
        options.maxNewTokens < 0 || options.vocabulary.value_or(1) < 1)
      return invalidArgument(
          "expected a temperature and maxNewTokens of at least 0, a topP in "
          "(0, 1], and a vocabulary of at least 1");
    auto isOutside = [&](int32_t token) {
      return token < 0 || token >= vocabulary;
    };
    if (std::ranges::any_of(options.stopTokens, isOutside))
      return invalidArgument("a stop token is outside the vocabulary of ",
                             vocabulary);
    for (size_t i = 0; i < prompts.size(); ++i) {
      if (prompts[i].empty() || std::ranges::any_of(prompts[i], isOutside))
        return invalidArgument(
            "expected prompt ", i,
            " to have at least one token, and none outside the vocabulary of ",
            vocabulary);
      if (options.maxNewTokens > length - std::ssize(prompts[i]))
        return invalidArgument("prompt ", i, " has ", prompts[i].size(),
                               " tokens, so ", options.maxNewTokens,
                               " more would pass the generator's length of ",
                               length);
    }
    return absl::OkStatus();
  }

  int64_t length, vocabulary;
  /// The number of rows must be a multiple of this.
  int64_t ways;
  Jitted<Rows(Weights, Rows, Sampling)> program;
};

absl::StatusOr<Generator> Generator::create(Design design, ModelConfig config,
                                            int64_t length,
                                            JitOptions options) {
  if (design == Design::T5)
    return invalidArgument(
        "only decoder-only models can generate, and T5 is not one");
  if (length < 2 || length > config.context)
    return invalidArgument("expected a length from 2 to the model's ",
                           config.context, " positions, but found ", length);
  config.remat = false;
  WEFT_ASSIGN_OR_RETURN(Network network, Network::of(design, config));
  if (options.absentAxes == AbsentAxes::HaveSizeOne)
    options.batch.axes = presentIn(options.mesh, options.batch.axes);
  WEFT_ASSIGN_OR_RETURN(Axes batchAxes,
                        resolve(options.batch.axes, options.mesh));
  shareKeyHeads(options, config.keyHeads);
  options.name = "generate";
  options.names = {"weights", "prompts", "sampling"};
  options.batch = {{"prompts"}, options.batch.axes};
  options.lossChunkTokens = 0;
  // Masks are made of infinities.
  options.checkFinite = false;
  Generator generator;
  generator.state =
      std::make_shared<State>(State{length,
                                    config.vocabulary,
                                    sizeOf(batchAxes),
                                    {std::bind_front(run, network), options}});
  return generator;
}

int64_t Generator::compileCount() const {
  return state->program.compileCount();
}

absl::StatusOr<std::vector<Tokens>>
Generator::generate(const Weights &weights, const std::vector<Tokens> &prompts,
                    const GenerateOptions &options) const {
  WEFT_RETURN_IF_ERROR(state->check(prompts, options));
  std::vector<Tokens> results(prompts.size());
  if (prompts.empty())
    return results;
  // A row that only pads the batch is done from the start.
  int64_t length = state->length,
          rows = (std::ssize(prompts) + state->ways - 1) / state->ways *
                 state->ways;
  Tokens tokens(rows * length), lengths(rows, 1), ends(rows, 1);
  for (int64_t row = 0; row < std::ssize(prompts); ++row) {
    std::ranges::copy(prompts[row], tokens.begin() + row * length);
    lengths[row] = int32_t(prompts[row].size());
    ends[row] = lengths[row] + int32_t(options.maxNewTokens);
  }
  HostTensor stops({DType::Bool, {state->vocabulary}});
  for (int32_t token : options.stopTokens)
    stops.values<bool>()[token] = true;
  // A smaller one would count as 0 on some devices only.
  float temperature = options.temperature < 1e-30
                          ? 0
                          : float(std::min(options.temperature, 1e30));
  Sampling sampling{randomKey(options.seed), Tensor::scalar(temperature),
                    Tensor::scalar(float(std::max(options.topP, 1e-9))),
                    Tensor::scalar(options.vocabulary.value_or(INT32_MAX)),
                    Tensor(std::move(stops))};

  WEFT_ASSIGN_OR_RETURN(
      Rows done, state->program(weights,
                                Rows{Tensor::from(tokens, {rows, length}),
                                     Tensor::from(lengths, {rows}),
                                     Tensor::from(ends, {rows})},
                                sampling));
  WEFT_ASSIGN_OR_RETURN(tokens, done.tokens.toVector<int32_t>());
  WEFT_ASSIGN_OR_RETURN(ends, done.lengths.toVector<int32_t>());
  for (int64_t row = 0; row < std::ssize(prompts); ++row)
    results[row].assign(tokens.begin() + row * length + lengths[row],
                        tokens.begin() + row * length + ends[row]);
  return results;
}

} // namespace weft::models
