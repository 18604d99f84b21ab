// The short recipes of docs/training.md and docs/sharding.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

static Tensor maskedLoss(const Tensor &logits, const Tensor &targets) {
  Tensor count = sum((targets >= 0).astype(DType::F32));
  return sum(nn::crossEntropy(logits, targets)) / maximum(count, 1);
}

static Optimizer lion(double rate) {
  return Optimizer([rate](Updates &updates) {
    for (Updates::Leaf &leaf : updates.leaves) {
      Tensor &momentum = updates.moment("momentum", leaf);
      Tensor direction = sign(0.9 * momentum + 0.1 * leaf.value);
      momentum = 0.99 * momentum + 0.01 * leaf.value;
      leaf.value = -rate * direction;
    }
  });
}

static absl::Status run() {
  auto masked = [] { return maskedLoss(zeros({4, 2}), arange(4) - 2); };
  WEFT_ASSIGN_OR_RETURN(Tensor loss, jit(masked)());
  std::cout << loss << "\n";

  auto descend = [] {
    Optimizer optimizer = lion(0.5);
    return optimizer.apply(optimizer.init(zeros({3})), arange(3) - 1.0).params;
  };
  WEFT_ASSIGN_OR_RETURN(Tensor moved, jit(descend)());
  std::cout << moved << "\n";

  auto exchange = [] {
    auto rowsToColumns = shardMap(
        [](const Tensor &rows) {
          return allToAll(rows, "x", /*splitDim=*/1, /*joinDim=*/0);
        },
        {.shardings = {{"arg0", {"x", none}}, {"result", {none, "x"}}}});
    return rowsToColumns(reshape(arange(4), {2, 2}));
  };
  WEFT_ASSIGN_OR_RETURN(Tensor columns, jit(exchange, {.mesh = {{"x", 2}}})());
  std::cout << columns << "\n";
  return absl::OkStatus();
}

int main() {
  absl::Status status = run();
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
