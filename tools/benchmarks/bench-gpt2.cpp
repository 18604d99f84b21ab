// GPT-2's training step in Weft, for alternate.py.

#include "weft/Models/Trainer.h"

#include <iostream>
#include <random>

using namespace weft;
using namespace weft::models;

static absl::Status serve(DType dtype) {
  WEFT_ASSIGN_OR_RETURN(Recipe recipe, preset("gpt2"));
  recipe.model.precision.compute = dtype;
  recipe.warmup = 0;
  std::vector<int32_t> text(recipe.batch * recipe.length + 1);
  std::mt19937 random(std::random_device{}());
  for (int32_t &token : text)
    token = int32_t(random() % recipe.model.vocabulary);
  auto window = [&](size_t start) {
    return Tensor::from(absl::MakeSpan(text).subspan(start, text.size() - 1),
                        {recipe.batch, recipe.length});
  };
  TokenBatch batch{window(0), window(1)};

  WEFT_ASSIGN_OR_RETURN(Trainer trainer, Trainer::create(recipe, {}));
  WEFT_ASSIGN_OR_RETURN(Trainer::State state, trainer.init());
  WEFT_ASSIGN_OR_RETURN(Compiled compiled,
                        trainer.step.compile(abstractOf(state), batch));
  std::cout << compiled.compileSeconds() << "\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    WEFT_ASSIGN_OR_RETURN(auto result, trainer.step(std::move(state), batch));
    state = std::move(result.state);
    WEFT_ASSIGN_OR_RETURN(float loss, result.loss.item<float>());
    std::cout << loss << "\n" << std::flush;
  }
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  std::optional<DType> dtype = parseDType(argc == 2 ? argv[1] : "");
  absl::Status status =
      dtype ? serve(*dtype) : invalidArgument("usage: bench-gpt2 f32|bf16");
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
