// Replaying steps as CUDA graphs, and timing them with events.

#include "Models/History.h"
#include "Simulated.h"

namespace weft::test {
namespace {

class GpuGraphs : public ::testing::Test {
protected:
  GpuGraphs() { graphs = {.alive = graphs.alive}; }
  ~GpuGraphs() override { simulation().fault = ""; }

  /// Three steps, whose result shows which `x` they read.
  static Tensor cube(const Tensor &x) { return matmul(matmul(x, x), x) + 1; }
  static Tensor scaledIdentity(float scale) {
    return Tensor::from(std::vector<float>{scale, 0, 0, scale}, {2, 2});
  }

  /// Every result is kept, so each call writes to a new address. None is read
  /// before the last call has been queued.
  static void expectCubes(const Context &context, int calls) {
    auto step = jit(cube, {.context = context});
    Tensors results;
    for (int i = 0; i < calls; ++i)
      results.push_back(must(step(scaledIdentity(float(i)))));
    for (int i = 0; i < calls; ++i)
      EXPECT_THAT(valuesOf(results[i]),
                  ElementsAre(i * i * i + 1, 1, 1, i * i * i + 1));
    EXPECT_LE(simulation().graphs.alive, 4);
  }

  gpusim::GraphCounts &graphs = simulation().graphs;
};

int64_t kernelsRun() {
  return simulation().launches + simulation().libraryMatmuls;
}

TEST_F(GpuGraphs, ATrainingLoopSettlesIntoReplays) {
  using namespace models;
  Recipe recipe{Design::Gpt2, {1, 8, 2, 2, 4, 16, 32, 8}, 4, 8};
  recipe.warmup = 0;
  recipe.microbatches = 2;
  Corpus corpus = Corpus::synthetic(1 << 10, 32);
  Trainer cpu = must(Trainer::create(recipe, {}));
  for (std::string mesh : {"", "data=2", "stage=2"}) {
    SCOPED_TRACE(mesh);
    JitOptions options = optionsFor(mesh);
    options.context = gpus(MatmulChoice::CublasLt);
    Trainer gpu = must(Trainer::create(recipe, options));
    Trainer::StepResult expected{must(cpu.init())}, actual{must(cpu.init())};
    int64_t before = 0;
    for (int step = 0; step < 8; ++step) {
      if (step == 6) {
        graphs = {.alive = graphs.alive};
        before = kernelsRun();
      }
      TokenBatch batch = must(cpu.batchAt(corpus, step));
      expected = must(cpu.step(std::move(expected.state), batch));
      actual = must(gpu.step(std::move(actual.state), batch));
      EXPECT_TRUE(isNear(actual.loss, expected.loss, 1e-4));
      EXPECT_TRUE(options.context.runtime().wait().ok());
    }
    EXPECT_EQ(graphs.captures, 0);
    EXPECT_GT(graphs.kernels, (kernelsRun() - before) * 3 / 4);
    if (mesh.empty()) {
      EXPECT_EQ(graphs.launches, 2);
      EXPECT_EQ(graphs.kernels, kernelsRun() - before);
    }
  }
  EXPECT_EQ(graphs.alive, 0);
}

TEST_F(GpuGraphs, NewAddressesUpdateOneOfAFewGraphs) {
  expectCubes(gpus(MatmulChoice::CublasLt), 9);
  EXPECT_EQ(graphs.launches, 8);
  EXPECT_EQ(graphs.updates, 4);
  simulation().fault = "failed-update";
  expectCubes(gpus(), 9);
  EXPECT_EQ(graphs.launches, 16);
}

TEST_F(GpuGraphs, AFailedCaptureCostsOneWarning) {
  std::vector<std::string> warnings;
  Context context({.target = Target::Cuda, .sink = [&](const Diagnostic &d) {
                     warnings.push_back(d.message);
                   }});
  simulation().fault = "failed-capture";
  expectCubes(context, 3);
  expectCubes(context, 3);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("the steps run one by one")));
  EXPECT_EQ(graphs.captures, 1);
}

TEST_F(GpuGraphs, AnOptionTurnsThemOff) {
  expectCubes(Context({.target = Target::Cuda, .cuda = {.graphs = false}}), 3);
  EXPECT_EQ(graphs.captures, 0);
}

/// Each round of the scan has addresses of its own, and a collective ends its
/// stretch. The while loop's rounds all have the same.
TEST_F(GpuGraphs, LoopsThatNeedTheHostReplayTheirBodies) {
  Function loops = [](const Tensors &x) {
    Tensor h = fold(
        [](const Tensor &c, const Tensor &w) {
          return tanh(c + sum(matmul(matmul(constrain(c, {"x"}), w), w)) / 64);
        },
        x[0], x[1]);
    auto [count, last] = whileLoop(
        [](const std::pair<Tensor, Tensor> &c) { return c.first < 5; },
        [](const std::pair<Tensor, Tensor> &c) {
          return std::pair(c.first + 1, tanh(cube(c.second)) - 0.5);
        },
        std::pair(zeros({}), constrain(h, {none, none})));
    return Tensors{h, last};
  };
  std::mt19937 random(1);
  auto replayed = jit(loops, {.mesh = {{"x", 2}}, .context = gpus()});
  auto reference =
      jit(loops, {.mesh = {{"x", 2}}, .engine = Engine::Reference});
  for (int call = 0; call < 4; ++call) {
    graphs = {.alive = graphs.alive};
    Tensors inputs = {randomTensor(random, {DType::F32, {4, 4}}),
                      randomTensor(random, {DType::F32, {7, 4, 4}})},
            expected = must(reference(inputs)), actual = must(replayed(inputs));
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(isNear(actual[i], expected[i], 1e-4)) << call;
  }
  EXPECT_EQ(graphs.captures, 0);
  EXPECT_GE(graphs.launches, 7 + 5);
}

TEST_F(GpuGraphs, AProfileTimesEachStepWithoutWaitingForIt) {
  auto step = jit(
      [](const Tensor &x) {
        return sum(fold([](const Tensor &c,
                           const Tensor &) { return tanh(matmul(c, c)); },
                        x, arange(30)) *
                   constrain(x, {"x"}));
      },
      {.mesh = {{"x", 2}}, .context = gpus(), .profile = true});
  Tensor x = scaledIdentity(1);
  Compiled compiled = must(step.compile(x));
  must(step(x));
  simulation().fault = "slow-kernels";
  simulation().longestQueue = 0;
  must(step(x));
  EXPECT_EQ(graphs.captures, 0);
  EXPECT_GT(simulation().longestQueue, 30);
  // The second GPU's kernels run outside the first one's events.
  std::vector entries = compiled.profile();
  EXPECT_THAT(entries[0].description, HasSubstr("tanh"));
  EXPECT_NEAR(entries[0].seconds, 30 * 100, 50);
  EXPECT_THAT(must(compiled.trace()), HasSubstr("device 1, exchanges"));
}

TEST(GpuSimulator, EnforcesTheRulesOfCapture) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  CUdeviceptr memory = 0;
  CUgraph graph = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
  cuEventCreate(&event, 0);
  cuEventRecord(event, stream);
  auto begin = [&](CUstream on) {
    return cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  };
  EXPECT_NE(begin(CU_STREAM_LEGACY), CUDA_SUCCESS);
  for (const std::function<CUresult()> &forbidden :
       std::vector<std::function<CUresult()>>{
           [&] { return cuMemAlloc(&memory, 4); },
           [&] { return cuEventQuery(event); },
           [&] { return cuEventRecord(event, stream); },
           [&] { return cuStreamWaitEvent(stream, event, 0); }}) {
    EXPECT_EQ(begin(stream), CUDA_SUCCESS);
    EXPECT_NE(forbidden(), CUDA_SUCCESS);
    EXPECT_EQ(cuStreamEndCapture(stream, &graph),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  begin(stream);
  std::jthread([&] {
    cuCtxSetCurrent(context);
    EXPECT_EQ(cuMemAlloc(&memory, 4), CUDA_SUCCESS);
    EXPECT_EQ(cuStreamEndCapture(stream, &graph),
              CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }).join();
  cuMemFree(memory);
  cuEventDestroy(event);
  cuStreamDestroy(stream);
  cuDevicePrimaryCtxRelease(0);
  cuCtxSetCurrent(nullptr);
}

} // namespace
} // namespace weft::test
