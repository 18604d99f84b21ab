// Programs that JAX lowered, with its own results. test/Jax/ops.py records
// them.

#include "Tensors.h"

#include <filesystem>

namespace weft::test {
namespace {

using Recorded = ::testing::TestWithParam<std::pair<const char *, double>>;

TEST_P(Recorded, GivesWhatJaxDid) {
  auto [name, tolerance] = GetParam();
  std::string path = absl::StrCat("test/Import/recorded/", name),
              text = must(readFile(path + ".stablehlo"));
  NamedTensors tensors = must(readSafetensors(path + ".safetensors")),
               compiled = must(runNamed(Context().runtime(),
                                        must(compile(text, name)), tensors));
  std::vector<HostTensor> inputs;
  while (tensors.contains(absl::StrCat("arg", inputs.size())))
    inputs.push_back(tensors.at(absl::StrCat("arg", inputs.size())));
  // As text, so that what weft-opt prints is checked too.
  std::vector interpreted =
      must(interpret(must(toWeftText(text, name)), name, inputs));
  ASSERT_EQ(inputs.size() + interpreted.size(), tensors.size());
  for (size_t i = 0; i < interpreted.size(); ++i) {
    std::string result = absl::StrCat("result", i);
    for (const HostTensor &found : {compiled.at(result), interpreted[i]})
      EXPECT_TRUE(isNear(Tensor(found), Tensor(tensors.at(result)), tolerance))
          << name << " " << result;
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Recorded,
    ::testing::Values(
        std::pair("bits-float32", 0.0), std::pair("orders-float32", 0.0),
        std::pair("functions-float32", 1e-5),
        std::pair("functions-float64", 1e-12),
        std::pair("control-float32", 1e-5), std::pair("lookups-float32", 1e-5),
        std::pair("per_device-float32", 1e-5),
        std::pair("products-float32", 1e-5), std::pair("random-float32", 1e-5),
        std::pair("windows-float32", 1e-5)));

} // namespace
} // namespace weft::test
