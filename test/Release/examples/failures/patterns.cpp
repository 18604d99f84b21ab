// Tensor parallelism by path patterns, with a vocabulary that the mesh does not
// divide.

#include "Train.h"
#include "weft/Models/GptNeo.h"
#include "weft/Models/Presets.h"

int main() {
  auto create = [](const models::ModelConfig &config) {
    return models::GptNeo::create(randomKey(0), config);
  };
  JitOptions options{.mesh = {{"data", 1}, {"tensor", 8}},
                     .shardings = {{"*.tokens.table", padded({"tensor"})},
                                   {"*.positions.table", {"tensor"}},
                                   {"*.output.weight", {"tensor"}},
                                   {"*.down.weight", {"tensor"}},
                                   {"*.attention.*.weight", {none, "tensor"}},
                                   {"*.up.weight", {none, "tensor"}}},
                     .batch = {.axes = {"data"}}};
  models::ModelConfig large = models::preset("gpt-neo-1.3b")->model;
  large.vocabulary = 50257;
  plan("gpt-neo-1.3b", create, large, {24, 1024}, options);
  train(create, {2, 64, 8, 8, 8, 128, 33, 16}, options);

  options.shardings.push_back({"*.up.bias", {none, "tensor"}});
  plan("too long", create, large, {24, 1024}, options);
}
