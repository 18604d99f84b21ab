// The training loop of docs/jax.md, for a step that maps (state, batch) to
// (state, loss). The state starts as zeros, and every batch is ones.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

static absl::Status train(const ImportedFunction &function,
                          std::vector<Tensor> state,
                          const std::vector<Tensor> &batches) {
  auto step = jit(
      function,
      {.mesh = {{"data", 2}},
       .batch = {.arguments = {"arg1"}, .axes = {"data"}, .microbatches = 2}});
  for (const Tensor &batch : batches) {
    state.push_back(batch);
    WEFT_ASSIGN_OR_RETURN(state, step(absl::MakeSpan(state)));
    WEFT_ASSIGN_OR_RETURN(float loss, state.back().item<float>());
    std::cout << "loss " << loss << "\n";
    state.pop_back();
  }
  return absl::OkStatus();
}

static absl::Status run(const std::string &path) {
  WEFT_ASSIGN_OR_RETURN(std::string text, readFile(path));
  WEFT_ASSIGN_OR_RETURN(auto function, ImportedFunction::parse(text, path));
  if (function.arguments.size() != 2 || function.results.size() != 2)
    return invalidArgument(
        "expected a step from (state, batch) to (state, loss)");
  HostTensor ones(function.arguments[1].type);
  dispatch(ones.dtype(),
           [&]<class T>(T) { std::ranges::fill(ones.values<T>(), T(1.F)); });
  return train(function, {Tensor(HostTensor(function.arguments[0].type))},
               std::vector(3, Tensor(ones)));
}

int main(int argc, char **argv) {
  absl::Status status =
      argc == 2 ? run(argv[1]) : invalidArgument("usage: jax_loop PROGRAM");
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
