// The layout search of docs/planning.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

struct Block {
  Tensor up, down;
  WEFT_FIELDS(up, down);
};
using Blocks = std::vector<Block>;

static auto stepFor(bool recomputes) {
  return grad([=](const Blocks &blocks, Tensor x) {
    for (const Block &block : blocks) {
      auto layer = [&] {
        return x + matmul(nn::gelu(matmul(x, block.up)), block.down);
      };
      x = recomputes ? remat(layer)() : layer();
    }
    return mean(square(x));
  });
}

static absl::Status run() {
  Block block = {Tensor::abstract({DType::BF16, {8192, 32768}}),
                 Tensor::abstract({DType::BF16, {32768, 8192}})};
  Tensor x = Tensor::abstract({DType::BF16, {32, 8192, 8192}});
  JitOptions options = {
      .names = {"blocks", "x"},
      .shardings = {{"*.up", {none, "tensor"}}, {"*.down", {"tensor", none}}},
      .batch = {{"x"}, "data"}};
  WEFT_ASSIGN_OR_RETURN(Topology machine, Topology::find("h100-8"));

  SearchOptions search = {.topology = machine,
                          .axes = {"stage", "data", "tensor"},
                          .batch = 32,
                          .layers = 24};
  auto planner = [&](const Trial &trial) {
    return jit(stepFor(trial.remat), trial.options)
        .plan(trial.topology, Blocks(trial.layers, block), x);
  };
  WEFT_ASSIGN_OR_RETURN(Ranking ranking,
                        searchLayouts(options, search, planner));
  std::cout << briefReport(ranking);

  const ParallelConfig &best = ranking.best[0].layout;
  options.mesh = best.mesh;
  options.batch.microbatches = best.microbatches;
  auto step = jit(stepFor(best.remat), options);

  WEFT_ASSIGN_OR_RETURN(Plan plan, step.plan(machine, Blocks(24, block), x));
  std::cout << briefReport(plan);
  return absl::OkStatus();
}

int main() {
  absl::Status status = run();
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
