// Two small norms carry the logical name "embed", which a rule splits 192 ways.

#include "Train.h"
#include "weft/Models/MaxText.h"
#include "weft/Models/Presets.h"

using models::MaxText;

static MaxText create(const models::ModelConfig &config) {
  return MaxText::create(randomKey(0), config);
}

static MaxText createMisnamed(const models::ModelConfig &config) {
  MaxText model = create(config);
  for (nn::RmsNorm *norm : {&model.blocks.queryNorm, &model.blocks.keyNorm})
    norm->scale = norm->scale.named({"", "embed"});
  return model;
}

static JitOptions over(int64_t devices, Uneven uneven = Uneven::Reject) {
  return {.mesh = {{"fsdp", devices}},
          .rules = {{"embed", "fsdp"}},
          .batch = {.axes = {"fsdp"}},
          .uneven = uneven};
}

int main() {
  models::ModelConfig large = models::preset("maxtext-52b")->model;
  std::cout << jit([&] { return createMisnamed(large); },
                   {.mesh = over(192).mesh, .rules = over(192).rules})()
                   .status()
                   .message()
            << "\n";
  plan("whole", create, large, {1920, 1024}, over(192));
  plan("padded", createMisnamed, large, {1920, 1024}, over(192, Uneven::Pad));
  plan("128 ways", createMisnamed, large, {1920, 1024}, over(128));
  train(createMisnamed, {2, 48, 2, 2, 8, 96, 32}, over(3, Uneven::Pad));
}
