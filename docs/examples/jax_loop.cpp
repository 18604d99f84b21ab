// The training loop of docs/jax.md, for a step that maps (state, batch) to
// (state, loss). The state starts as zeros, and every batch is ones.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

static absl::Status train(const std::shared_ptr<const Executable> &step,
                          const std::vector<HostTensor> &initial,
                          const std::vector<HostTensor> &batches) {
  Runtime &runtime = Context().runtime();
  WEFT_ASSIGN_OR_RETURN(auto loaded, runtime.load(step));
  auto place = [&](const auto &tensor, size_t input) {
    const Port &port = step->inputs[input];
    return runtime.place(tensor, step->mesh, port.sharding);
  };

  // The state is every argument but the last, which is the batch.
  size_t leaves = step->inputs.size() - 1;
  std::vector<DeviceTensor> state(leaves);
  for (size_t i = 0; i < leaves; ++i) {
    WEFT_ASSIGN_OR_RETURN(state[i], place(initial[i], i));
  }
  for (const HostTensor &batch : batches) {
    WEFT_ASSIGN_OR_RETURN(state.emplace_back(), place(batch, leaves));
    WEFT_ASSIGN_OR_RETURN(state, runtime.run(*loaded, state));
    WEFT_ASSIGN_OR_RETURN(HostTensor loss, Runtime::fetch(state.back()));
    std::cout << "loss " << loss.toVector<float>()[0] << "\n";
    state.pop_back();
    // A result may be sharded otherwise than the argument that it replaces.
    for (size_t i = 0; i < leaves; ++i) {
      WEFT_ASSIGN_OR_RETURN(state[i], place(state[i], i));
    }
  }
  return absl::OkStatus();
}

static absl::Status run(const std::string &path) {
  WEFT_ASSIGN_OR_RETURN(std::string text, readFile(path));
  WEFT_ASSIGN_OR_RETURN(Executable step, compile(text, path));
  if (step.inputs.empty() || step.inputs.size() != step.outputs.size())
    return invalidArgument(
        "expected a step from (state, batch) to (state, loss)");
  std::vector<HostTensor> state;
  state.reserve(step.inputs.size());
  for (const Port &port : step.inputs)
    state.emplace_back(port.type);
  HostTensor batch = state.back();
  dispatch(batch.dtype(),
           [&]<class T>(T) { std::ranges::fill(batch.values<T>(), T(1.F)); });
  return train(std::make_shared<Executable>(std::move(step)), state,
               {batch, batch, batch});
}

int main(int argc, char **argv) {
  absl::Status status =
      argc == 2 ? run(argv[1]) : invalidArgument("usage: jax_loop PROGRAM");
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
