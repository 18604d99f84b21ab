// What only the code for CPUs must get right.

#include "Awkward.h"
#include "weft/Runtime/Backend.h"
#include "weft/Runtime/CPU/CpuBackend.h"

namespace weft::test {
namespace {

TEST(CpuCode, CodeForOlderCpusGivesTheSameResults) {
  auto fn = jit([](const Tensors &x) {
    Tensors y = exactOps(x),
            half = exactOps({x[0].astype(DType::F16),
                             x[1].astype(DType::BF16).astype(DType::F16)});
    y.insert(y.end(), half.begin(), half.end());
    y.insert(y.end(), {max(x[0] * x[1], 0), take(x[0], x[1].astype(DType::I32)),
                       exp(x[0]), log(x[0])});
    return y;
  });
  Tensors inputs = awkwardPairs(DType::F32), expected = must(fn(inputs));
  NamedTensors named = {{"arg0.0", must(inputs[0].toHost())},
                        {"arg0.1", must(inputs[1].toHost())}};
  for (const char *level : {"x86-64", "x86-64-v2", "x86-64-v3", "aarch64"}) {
    if (!hostSupports(level))
      continue;
    Executable executable = must(
        compile(must(fn.emitIR(inputs)), "test", {.instructionSet = level}));
    NamedTensors outputs =
        must(runNamed(Context().runtime(), executable, named));
    for (const auto &[path, leaf] : treeLeaves(expected))
      EXPECT_TRUE(isNear(Tensor(outputs.at("result." + path)), leaf, 0))
          << level << " " << path;
  }
}

TEST(CpuCode, AnExecutableOfFormatVersion1StillRuns) {
  std::string folder = "test/Formats/version-1/";
  Executable executable =
      must(deserialize(must(readFile(folder + "program.weft"))));
  if (!hostSupports(executable.code.instructionSet))
    GTEST_SKIP() << "needs x86-64";
  NamedTensors outputs =
      must(runNamed(Context().runtime(), executable,
                    must(readSafetensors(folder + "inputs.safetensors"))));
  EXPECT_TRUE(isNear(
      Tensor(outputs.at("result0")),
      Tensor(
          must(readSafetensors(folder + "outputs.safetensors")).at("result0")),
      1e-5));
}

TEST(CpuCode, APartialVectorWritesNothingPastItsResult) {
  auto fn = jit([](const Tensor &x) {
    Tensors results;
    for (int64_t length : {1, 2, 3, 7, 9, 17, 31, 33, 49, 65, 81, 97})
      for (DType dtype : {DType::BF16, DType::I8, DType::Bool}) {
        Tensor narrow = slice(x, 1, 0, length).astype(dtype);
        results.insert(results.end(),
                       {narrow, narrow + narrow, max(narrow, 0)});
      }
    return results;
  });
  Tensor input = Tensor::abstract({DType::I32, {3, 100}});
  Executable executable = must(fn.compile(input)).executable();
  static constexpr std::byte Untouched{0xa5};
  struct alignas(Executable::Alignment) Page : std::array<std::byte, 4096> {
    Page() { fill(Untouched); }
  };
  std::vector<Page> pages(executable.outputs.size() + 1);
  ASSERT_LE(executable.stages[0].arenaBytes, sizeof(Page));
  std::vector<int32_t> numbers(input.shape().elements(), 1);
  Frame frame{.inputs = {numbers.data()}, .arena = &pages.back()};
  for (size_t i = 0; i < executable.outputs.size(); ++i)
    frame.outputs.push_back(&pages[i]);

  std::shared_ptr<Backend> backend = createCpuBackend(1);
  ASSERT_TRUE(must(backend->load(executable, {}))->run({frame}, {}).ok());
  for (size_t i = 0; const Port &port : executable.outputs)
    EXPECT_THAT(absl::MakeSpan(pages[i++]).subspan(port.localBytes(), 256),
                ::testing::Each(Untouched))
        << port.type;
}

TEST(CpuCode, ResultsDoNotDependOnTheNumberOfThreads) {
  std::mt19937 random(4);
  Tensor x = randomTensor(random, {DType::F32, {300, 500}});
  auto fn = [](const Tensor &v) {
    return Tensors{sum(v), sum(v, 0), softmax(v), variance(v, 1)};
  };
  Tensors one = must(jit(fn, {.context = Context({.threads = 1})})(x));
  Tensors many = must(jit(fn, {.context = Context({.threads = 5})})(x));
  for (size_t i = 0; i < one.size(); ++i)
    EXPECT_TRUE(isNear(many[i], one[i], 0));
}

} // namespace
} // namespace weft::test
