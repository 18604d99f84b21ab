#include "weft/weft.h"
#include <iostream>
using namespace weft;

struct Mlp {
  nn::Linear up, down;
  WEFT_FIELDS(up, down);
};

Tensor loss(const Mlp &mlp, const Tensor &x) {
  return mean(square(mlp.down(nn::gelu(mlp.up(x))) - sin(x)));
}

int main() {
  AdamW adamw({.learningRate = 1e-2});
  JitOptions layout{.mesh = {{"data", 2}, {"tensor", 2}},
                    .shardings = {{"*.up.weight", {none, "tensor"}}}};
  auto init = [&](Tensor key) {
    return adamw.init(Mlp{nn::Linear::create(foldIn(key, 0), 8, 256),
                          nn::Linear::create(foldIn(key, 1), 256, 8)});
  };
  auto train = [&](TrainState<Mlp> state) {
    Tensor x = randomNormal(foldIn(randomKey(1), state.step), {256, 8});
    auto [value, grads] =
        valueAndGrad(loss)(state.params, constrain(x, {"data"}));
    return std::pair(adamw.apply(state, grads), value);
  };
  auto step = jit(train, layout);
  auto state = jit(init, layout)(randomKey(0)).value();
  for (int i = 1; i <= 500; ++i) {
    auto [next, value] = step(std::move(state)).value();
    state = std::move(next);
    std::cout << "step " << i << " loss " << *value.item<float>() << "\n";
  }
}
