// A fused SwiGLU with kernels of its own, in a model that trains under tensor
// parallelism and microbatches.
//
// Usage: custom_op plain|cpu|cuda [wrong]

#include "absl/strings/str_replace.h"
#include "weft/weft.h"
#include <cmath>
#include <iostream>
using namespace weft;
using Tensors = std::vector<Tensor>;

constexpr const char *ForwardSource = R"(
extern "C" __global__ void swiglu(const In0 *gate, const In1 *up, Out0 *out) {
  for (i64 i = threadIdx.x; i < size::d; i += Threads) {
    i64 at = blockIdx.x * size::d + i;
    float g = gate[at];
    out[at] = Out0(g / (1 + expf(-g)) * up[at]);
  }
})";

constexpr const char *BackwardSource = R"(
extern "C" __global__ void swiglu_grad(const In0 *gate, const In1 *up,
                                       const In2 *dOut, Out0 *dGate, Out1 *dUp) {
  for (i64 i = threadIdx.x; i < size::d; i += Threads) {
    i64 at = blockIdx.x * size::d + i;
    float g = gate[at], s = 1 / (1 + expf(-g)), d = dOut[at];
    dGate[at] = Out0(d * up[at] * s * (1 + g * (1 - s)));
    dUp[at] = Out1(d * g * s);
  }
})";

Tensors reference(const Tensors &in) { return {nn::silu(in[0]) * in[1]}; }

void onHost(HostCall &call) {
  auto gate = call.input<float>(0), up = call.input<float>(1);
  auto out = call.output<float>(0);
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = gate[i] / (1 + std::exp(-gate[i])) * up[i];
}

CustomOp defineSwiglu(const std::string &source) {
  CustomOp gradient =
      defineOp({.name = "swiglu_grad",
                .rule = "... d, ... d, ... d -> ... d, ... d",
                .reference =
                    [](const Tensors &in) {
                      auto [out, pullback] =
                          vjp(reference, Tensors{in[0], in[1]});
                      return pullback(Tensors{in[2]});
                    },
                .cuda = {.source = BackwardSource, .blocks = "rows"}});
  auto backward = [=](const Tensors &in, const Tensors &, const Tensors &d) {
    return gradient({in[0], in[1], d[0]});
  };
  return defineOp({.name = "swiglu",
                   .rule = "... d, ... d -> ... d",
                   .reference = reference,
                   .backward = backward,
                   .cuda = {.source = source, .blocks = "rows"},
                   .cpu = onHost});
}

struct Mlp {
  nn::Linear gate, up, down;
  WEFT_FIELDS(gate, up, down);
};

absl::Status train(const std::function<Tensors(const Tensors &)> &swiglu,
                   const JitOptions &layout) {
  auto loss = [&](const Mlp &mlp, const Tensor &x) {
    Tensor hidden = swiglu({mlp.gate(x), mlp.up(x)})[0];
    return mean(square(mlp.down(hidden) - sin(x)));
  };
  AdamW adamw({.learningRate = 1e-2});
  auto init = [&](const Tensor &key) {
    Mlp mlp{nn::Linear::create(foldIn(key, 0), 8, 64),
            nn::Linear::create(foldIn(key, 1), 8, 64),
            nn::Linear::create(foldIn(key, 2), 64, 8)};
    return std::pair(adamw.init(mlp), randomNormal(foldIn(key, 3), {16, 8}));
  };
  auto step = jit(
      [&](const TrainState<Mlp> &state, const Tensor &x) {
        auto [value, grads] = valueAndGrad(loss)(state.params, x);
        return std::pair(adamw.apply(state, grads), value);
      },
      layout);

  WEFT_ASSIGN_OR_RETURN((auto [state, x]),
                        jit(init, {.context = layout.context})(randomKey(0)));
  for (int i = 1; i <= 10; ++i) {
    WEFT_ASSIGN_OR_RETURN((auto [next, value]), step(std::move(state), x));
    state = std::move(next);
    std::cout << "step " << i << " loss " << *value.item<float>() << "\n";
  }
  WEFT_ASSIGN_OR_RETURN(Compiled compiled, step.compile(std::move(state), x));
  for (const Compiled::ProfileEntry &entry : compiled.profile())
    if (entry.description.starts_with("swiglu"))
      std::cout << "ran " << entry.description << "\n";
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  std::string mode = argc > 1 ? argv[1] : "cpu", source = ForwardSource;
  if (argc > 2)
    source = absl::StrReplaceAll(source, {{"expf(-g)", "expf(g)"}});
  JitOptions layout{
      .names = {"state", "x"},
      .mesh = {{"data", 2}, {"tensor", 2}},
      .shardings = {{"*.gate.weight", {none, "tensor"}},
                    {"*.up.weight", {none, "tensor"}}},
      .batch = {.arguments = {"x"}, .axes = {"data"}, .microbatches = 2},
      .context =
          Context({.target = mode == "cuda" ? Target::Cuda : Target::Cpu}),
      .profile = true};
  absl::Status status = mode == "plain" ? train(reference, {})
                                        : train(defineSwiglu(source), layout);
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
