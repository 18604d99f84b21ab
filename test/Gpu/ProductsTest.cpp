// Convolutions and fp8 matmuls through the stand-ins for NVIDIA's libraries.

#include "Simulated.h"

namespace weft::test {
namespace {

TEST(CudnnConvolution, GivesWeftsResultInEachForm) {
  std::mt19937 random(0);
  Context context(
      {.target = Target::Cuda,
       .cuda = {.convolution = ConvolutionChoice::Cudnn},
       .sink = [](const Diagnostic &it) { ADD_FAILURE() << toString(it); }});
  for (const ConvOptions &options :
       {ConvOptions{{2}, Padding::Same},
        {.pads = {{1, 1}}, .dilations = {1, 2}, .groups = 2}}) {
    Tensors inputs = {
        randomTensor(random, {DType::BF16, {2, 8, 7, 16}}),
        randomTensor(random, {DType::BF16, {3, 3, 16 / options.groups, 16}})};
    auto fn = [&](const Tensors &in) {
      auto [y, pullback] =
          vjp([&](const Tensors &x) { return conv(x[0], x[1], options); }, in);
      Tensors results = pullback(y);
      results.push_back(y);
      return results;
    };
    int64_t before = simulation().cudnnCalls;
    expectMatchesCpu(fn, inputs, 1e-2, {.context = context});
    EXPECT_EQ(simulation().cudnnCalls - before, 3);
  }
}

TEST(GpuFloat8, CublasLtTakesItFromAdaOn) {
  std::mt19937 random(0);
  Tensors inputs = {randomTensor(random, {DType::E4M3, {24, 64}}),
                    randomTensor(random, {DType::E4M3, {64, 32}})};
  auto fn = [](const Tensors &x) {
    return Tensors{2 * matmul(x[0], x[1], DType::F32)};
  };
  for (int64_t architecture : {90, 80}) {
    int64_t usual = std::exchange(simulation().architecture, architecture);
    std::string said;
    simulation().counts = {};
    expectMatchesCpu(
        fn, inputs, 1e-6,
        {.context = Context(
             {.target = Target::Cuda,
              .cuda = {.matmul = MatmulChoice::CublasLt},
              .sink = [&](const Diagnostic &it) { said += it.message; }})});
    EXPECT_EQ(simulation().counts.mmas > 0, architecture == 80);
    EXPECT_EQ(said.find("no algorithm") != std::string::npos,
              architecture == 80);
    simulation().architecture = usual;
  }
}

} // namespace
} // namespace weft::test
