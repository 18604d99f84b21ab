// The code of docs/sharding.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

struct Mlp {
  nn::Linear up, down;
  WEFT_FIELDS(up, down);
};

static Mlp createMlp(const Tensor &key) {
  return {
      nn::Linear::create(foldIn(key, 0), 8, 6, {.names = {"embed", "mlp"}}),
      nn::Linear::create(foldIn(key, 1), 6, 8, {.names = {"mlp", "embed"}})};
}

static Tensor forward(const Mlp &mlp, const Tensor &x) {
  Tensor hidden = constrain(mlp.up(x), {"data", "tensor"});
  return mlp.down(nn::gelu(hidden));
}

static Tensor byHand(const Tensor &x, const Tensor &up, const Tensor &down) {
  auto layer = shardMap(
      [&](const Tensor &columns, const Tensor &rows) {
        return allReduce(matmul(nn::gelu(matmul(x, columns)), rows), "tensor");
      },
      {.axes = {"tensor"},
       .shardings = {{"arg0", {none, "tensor"}}, {"arg1", {"tensor", none}}}});
  return layer(up, down);
}

static absl::Status run() {
  Tensor host = Tensor::from(std::vector<float>(48), {8, 6});

  Mesh mesh = {{"data", 2}, {"tensor", 2}};
  WEFT_ASSIGN_OR_RETURN(Tensor x, place(host, mesh, {"data", "tensor"}));
  std::cout << toString(x.sharding()) << "\n"; // [data, tensor]
  WEFT_ASSIGN_OR_RETURN(std::vector<Shard> shards, x.shards());
  for (const Shard &shard : shards)
    std::cout << "device " << shard.device << " holds " << shard.box.shape
              << "\n";

  JitOptions byPath{.names = {"mlp", "x"},
                    .mesh = mesh,
                    .shardings = {{"*.up.weight", {none, "tensor"}},
                                  {"*.down.weight", {"tensor", none}}},
                    .batch = {.arguments = {"x"}, .axes = {"data"}}};

  JitOptions byName{.mesh = mesh,
                    .rules = {{"mlp", "tensor"}, {"embed", "data"}}};

  WEFT_ASSIGN_OR_RETURN(Mlp mlp, jit(createMlp, byName)(randomKey(0)));
  WEFT_ASSIGN_OR_RETURN(
      Compiled compiled,
      jit(forward, byPath)
          .compile(mlp, Tensor::abstract({DType::F32, {4, 8}})));
  std::cout << "patterns "
            << toString(
                   describe(compiled.executable().inputs[0].sharding, mesh))
            << "\n";
  std::cout << "names " << toString(mlp.up.weight.sharding()) << "\n";

  WEFT_ASSIGN_OR_RETURN(Tensor y,
                        jit(byHand, {.verify = true})(
                            Tensor::from(std::vector<float>(32), {4, 8}),
                            mlp.up.weight, mlp.down.weight));
  std::cout << "by hand " << y.type() << "\n";

  byName.mesh = {{"data", 1}, {"tensor", 4}};
  std::cout << jit(createMlp, byName)(randomKey(0)).status().message() << "\n";
  return absl::OkStatus();
}

int main() {
  absl::Status status = run();
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
