// The code of docs/tutorial.md.
//
//   tutorial TEXT_FILE LAYOUT STEPS [CHECKPOINT_FOLDER]

#include "starter/Transformer.h"

#include <iostream>

using namespace starter;

using State = TrainState<Transformer>;

constexpr int64_t Rows = 16, Length = 64;

static Tensor loss(const Transformer &model, const TokenBatch &batch) {
  return mean(nn::crossEntropy(model(batch.inputs), batch.targets));
}

static const AdamW adamw({.learningRate = 3e-3});

static State create() { return adamw.init(Transformer::create(randomKey(0))); }

static std::pair<State, Tensor> update(const State &state,
                                       const TokenBatch &batch) {
  auto [value, gradients] = valueAndGrad(loss)(state.params, batch);
  return {adamw.apply(state, gradients), value};
}

static std::map<std::string, JitOptions> allLayouts() {
  JitOptions one = {.names = {"state", "batch"}};

  JitOptions data = one;
  data.mesh = {{"data", 4}};
  data.batch = {.arguments = {"batch"}, .axes = {"data"}};

  JitOptions fsdp = data;
  fsdp.rules = {{"embed", "data"}};

  JitOptions tensor = fsdp;
  tensor.mesh = {{"data", 2}, {"tensor", 2}};
  tensor.rules = {{"embed", "data"}, {"heads", "tensor"}, {"mlp", "tensor"}};

  JitOptions microbatches = tensor;
  microbatches.batch.microbatches = 4;

  JitOptions pipeline = microbatches;
  pipeline.mesh = {{"stage", 2}, {"data", 2}, {"tensor", 2}};

  return {{"one", one},
          {"data", data},
          {"fsdp", fsdp},
          {"tensor", tensor},
          {"microbatches", microbatches},
          {"pipeline", pipeline}};
}

static absl::Status train(const std::string &path, const JitOptions &layout,
                          int64_t steps, const std::string &folder) {
  WEFT_ASSIGN_OR_RETURN(Corpus corpus, Corpus::open(path));
  WEFT_RETURN_IF_ERROR(corpus.check(Vocabulary, Rows, Length));

  auto init = jit(create, {.mesh = layout.mesh, .rules = layout.rules});
  auto step = jit(update, layout);
  WEFT_ASSIGN_OR_RETURN(State state, init());

  Checkpoints checkpoints(folder);
  int64_t first = 0;
  if (!folder.empty()) {
    absl::StatusOr restored = checkpoints.restore(state);
    if (restored.ok()) {
      state = restored->tree;
      first = restored->step;
    } else if (!absl::IsNotFound(restored.status())) {
      return restored.status();
    }
  }

  for (int64_t i = first; i < steps; ++i) {
    TokenBatch batch = corpus.trainingBatch(/*seed=*/0, i, Rows, Length);
    WEFT_ASSIGN_OR_RETURN(auto result, step(std::move(state), batch));
    state = std::move(result.first);
    WEFT_ASSIGN_OR_RETURN(float value, result.second.item<float>());
    std::cout << "step " << i + 1 << " loss " << value << "\n";
  }

  if (!folder.empty() && first < steps) {
    WEFT_RETURN_IF_ERROR(checkpoints.save(steps, state));
    WEFT_RETURN_IF_ERROR(checkpoints.wait());
  }

  TokenBatch example = corpus.trainingBatch(0, 0, Rows, Length);
  WEFT_ASSIGN_OR_RETURN(Compiled compiled,
                        step.compile(std::move(state), example));
  std::cout << briefReport(compiled.plan());
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  std::map<std::string, JitOptions> layouts = allLayouts();
  absl::Status status =
      argc < 4 || !layouts.contains(argv[2])
          ? invalidArgument("usage: tutorial TEXT_FILE "
                            "one|data|fsdp|tensor|microbatches|pipeline STEPS "
                            "[CHECKPOINT_FOLDER]")
          : train(argv[1], layouts[argv[2]], std::strtol(argv[3], nullptr, 10),
                  argc > 4 ? argv[4] : "");
  if (!status.ok())
    std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
