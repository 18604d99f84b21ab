// The code of docs/planning.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

struct Mlp {
  Tensor up, down;
  WEFT_FIELDS(up, down);
};

static Tensor loss(const Mlp &mlp, const Tensor &x) {
  Tensor hidden = checkpointName(matmul(x, mlp.up), "hidden");
  return mean(square(matmul(nn::gelu(hidden), mlp.down)));
}

static absl::Status run() {
  Mlp mlp = {Tensor::abstract({DType::BF16, {8192, 32768}}),
             Tensor::abstract({DType::BF16, {32768, 8192}})};
  Tensor x = Tensor::abstract({DType::BF16, {65536, 8192}});
  auto step = jit(grad(loss), {.names = {"mlp", "x"},
                               .mesh = {{"data", 2}, {"tensor", 4}},
                               .shardings = {{"mlp.up", {none, "tensor"}},
                                             {"mlp.down", {"tensor", none}}},
                               .batch = {{"x"}, "data"}});

  WEFT_ASSIGN_OR_RETURN(Topology machine, Topology::find("h100-8"));
  WEFT_ASSIGN_OR_RETURN(Plan plan, step.plan(machine, mlp, x));
  std::cout << briefReport(plan);
  WEFT_RETURN_IF_ERROR(writeReport("plan.html", plan));
  WEFT_RETURN_IF_ERROR(plan.checkFits());

  WEFT_ASSIGN_OR_RETURN(std::string why, plan.explain("hidden"));
  std::cout << why << "\n";
  return absl::OkStatus();
}

int main() {
  absl::Status status = run();
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
