// Fine-tunes GPT-2 with LoRA on a mesh, and exports it for Transformers.
//
//   lora MODEL_FOLDER TOKEN_FILE STEPS OUTPUT_FOLDER

#include "weft/Models/Generator.h"
#include "weft/Models/Gpt2.h"
#include "weft/Models/Pretrained.h"
#include "weft/weft.h"

#include <iostream>

using namespace weft;
using namespace weft::models;

static absl::Status run(const std::string &from, const std::string &data,
                        int64_t steps, const std::string &to) {
  Context context;
  WEFT_ASSIGN_OR_RETURN(JitOptions layout,
                        withStandardAxes({.mesh = {{"data", 2}, {"tensor", 2}},
                                          .uneven = Uneven::Pad}));

  WEFT_ASSIGN_OR_RETURN(Pretrained source, Pretrained::open(from));
  const ModelConfig &config = source.config;
  auto create = [&] { return Gpt2::create(randomKey(0), config); };
  WEFT_ASSIGN_OR_RETURN(Gpt2 model, evalShape(create));
  WEFT_ASSIGN_OR_RETURN(model, source.load(model));

  auto attach = [](const Gpt2 &plain) {
    return nn::attachLora(plain, randomKey(1), {{"*.query", "*.value"}});
  };
  WEFT_ASSIGN_OR_RETURN(model, jit(attach, layout)(std::move(model)));
  Gpt2 adapters = treeSelect(model, nn::LoraPattern);

  AdamW adamw({.learningRate = 2e-3});
  auto train = [&](const TrainState<Gpt2> &state, const Gpt2 &frozen,
                   const TokenBatch &batch) {
    auto [loss, grads] = valueAndGrad([&](const Gpt2 &own) {
      Tensor logits = treeMerge(own, frozen).logits(Forward(config), batch);
      // A negative target is masked, and does not count.
      return sum(nn::crossEntropy(logits, batch.targets)) /
             sum(batch.targets >= 0);
    })(state.params);
    return std::pair(adamw.apply(state, grads), loss);
  };
  JitOptions batched = layout;
  batched.batch.arguments = {"arg2"};
  auto step = jit(train, batched);
  WEFT_ASSIGN_OR_RETURN(
      TrainState<Gpt2> state,
      jit([&](const Gpt2 &own) { return adamw.init(own); }, layout)(adapters));

  Checkpoints checkpoints(to + "/checkpoints");
  absl::StatusOr restored = checkpoints.restore(state);
  if (restored.ok())
    state = restored->tree;
  else if (!absl::IsNotFound(restored.status()))
    return restored.status();

  int64_t rows = 4, length = std::min<int64_t>(config.context, 64);
  WEFT_ASSIGN_OR_RETURN(Corpus corpus, Corpus::open(data));
  WEFT_RETURN_IF_ERROR(corpus.check(config.vocabulary, rows, length));
  for (int64_t i = restored.ok() ? restored->step : 0; i < steps; ++i) {
    WEFT_ASSIGN_OR_RETURN(auto result,
                          step(std::move(state), model,
                               corpus.trainingBatch(0, i, rows, length)));
    state = std::move(result.first);
    if ((i + 1) % 10 == 0)
      WEFT_RETURN_IF_ERROR(checkpoints.save(i + 1, state));
    WEFT_ASSIGN_OR_RETURN(float loss, result.second.item<float>());
    if (context.processes().rank() == 0)
      std::cout << "step " << i + 1 << " loss " << loss << "\n";
  }
  WEFT_RETURN_IF_ERROR(checkpoints.wait());

  auto merge = [](const Gpt2 &tuned) { return nn::mergeLora(tuned); };
  WEFT_ASSIGN_OR_RETURN(model,
                        jit(merge, layout)(treeMerge(state.params, model)));
  WEFT_RETURN_IF_ERROR(source.save(to, model));

  WEFT_ASSIGN_OR_RETURN(
      Generator generator,
      Generator::create(source.design, config, length, layout));
  WEFT_ASSIGN_OR_RETURN(
      std::vector<Tokens> texts,
      generator.generate(
          weightsOf(model), {{1, 2, 3}, {4}},
          {.maxNewTokens = 10, .temperature = 0.8, .topP = 0.95}));
  if (context.processes().rank() == 0)
    std::cout << "generated " << texts[0].size() << " tokens\n";
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  absl::Status status =
      argc == 5
          ? run(argv[1], argv[2], std::strtol(argv[3], nullptr, 10), argv[4])
          : invalidArgument("usage: lora MODEL TOKENS STEPS OUTPUT\n");
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
