// Training on simulated GPUs, and the kernels of real models through ptxas.

#include "GpuSim/Assembler.h"
#include "Models/History.h"
#include "Simulated.h"
#include "absl/strings/match.h"
#include "weft/Executable/Format.h"

#include <future>

namespace weft::test {
namespace {

using namespace models;

Trainer trainerFor(const Recipe &recipe, const std::string &mesh,
                   const Context &context, const Pipeline &pipeline = {}) {
  return must(Trainer::create(
      recipe, must(withStandardAxes({.mesh = must(Mesh::parse(mesh)),
                                     .pipeline = pipeline,
                                     .context = context}))));
}

/// With plain SGD and no clipping, the momentum after one step is the gradient.
void expectMatchesCpu(Design design, DType dtype, const std::string &mesh,
                      MatmulChoice matmul, const Pipeline &pipeline = {},
                      int64_t microbatches = 1) {
  SCOPED_TRACE(toString(dtype) + " on " + mesh);
  Recipe recipe{design, {1, 32, 4, 2, 8, 64, 96, 32, true, 0.1}, 4, 24};
  // Its attention takes no smaller heads, and no dropout.
  if (matmul == MatmulChoice::Hopper)
    recipe = {design, {1, 48, 2, 2, 64, 80, 96, 32, true}, 4, 24};
  recipe.model.precision.compute = dtype;
  recipe.model.precision.foldNorms = true;
  recipe.method = Recipe::Method::Sgd;
  recipe.learningRate = 0.1;
  recipe.warmup = 0;
  // In bf16, rounding can put a ReLU's input on either side of zero, and with
  // so few targets one such unit moves a gradient by several percent.
  if (dtype == DType::BF16)
    recipe.model.t5.activation = Activation::GeluTanh;
  Trainer cpu = trainerFor(recipe, "", {});
  recipe.microbatches = microbatches;
  // T5's attention has a bias, which keeps it from Hopper's kernel.
  bool isMixed = matmul == MatmulChoice::Hopper && design == Design::T5;
  Trainer gpu = trainerFor(
      recipe, mesh,
      !isMixed
          ? gpus(matmul)
          : Context(
                {.target = Target::Cuda,
                 .cuda = {.matmul = matmul, .attention = AttentionChoice::Weft},
                 .sink =
                     [](const Diagnostic &it) {
                       EXPECT_THAT(
                           it.message,
                           HasSubstr("Hopper kernel for this attention"));
                     }}),
      pipeline);
  Corpus corpus = Corpus::synthetic(1 << 12, 64);
  Trainer::StepResult expected{must(cpu.init())}, actual{must(cpu.init())};
  double tolerance = dtype == DType::F32 ? 1e-4 : 2e-2;
  simulation().counts = {};
  for (int step = 0; step < 2; ++step) {
    TokenBatch batch = must(cpu.batchAt(corpus, step));
    expected = must(cpu.step(std::move(expected.state), batch));
    actual = must(gpu.step(std::move(actual.state), batch));
    EXPECT_TRUE(isNear(actual.loss, expected.loss, tolerance));
    EXPECT_TRUE(isNear(actual.gradientNorm, expected.gradientNorm, tolerance));
  }
  double largest = 0;
  for (const auto &[name, slot] : expected.state.optimizer)
    if (isFloat(slot.dtype()))
      for (double value : valuesOf(slot))
        largest = std::max(largest, std::abs(value));
  EXPECT_GT(largest, 0);
  for (const auto &[name, slot] : actual.state.optimizer) {
    EXPECT_TRUE(
        isNear(slot, expected.state.optimizer[name], tolerance, largest))
        << name;
    EXPECT_TRUE(replicasAgree(slot)) << name;
  }
  EXPECT_EQ(simulation().counts.wgmmas > 0, matmul == MatmulChoice::Hopper);
  EXPECT_EQ(simulation().counts.mmas > 0,
            dtype == DType::BF16 &&
                (matmul != MatmulChoice::Hopper || isMixed));
}

using GpuTraining = ::testing::TestWithParam<Design>;

TEST_P(GpuTraining, MatchesTheCpu) {
  for (const char *mesh : {"data=2,tensor=2", "fsdp=4"}) {
    expectMatchesCpu(GetParam(), DType::F32, mesh,
                     mesh[0] == 'd' ? MatmulChoice::Weft
                                    : MatmulChoice::CublasLt);
    expectMatchesCpu(GetParam(), DType::BF16, mesh, MatmulChoice::Weft);
  }
}
INSTANTIATE_TEST_SUITE_P(, GpuTraining,
                         ::testing::Values(Design::Gpt2, Design::Llama,
                                           Design::T5));

using HopperTraining = GpuTraining;

TEST_P(HopperTraining, MatchesTheCpu) {
  OnHopper machine;
  for (const char *mesh : {"", "fsdp=2,tensor=2"})
    expectMatchesCpu(GetParam(), DType::BF16, mesh, MatmulChoice::Hopper);
}
INSTANTIATE_TEST_SUITE_P(, HopperTraining,
                         ::testing::Values(Design::Gpt2, Design::Llama,
                                           Design::T5));

TEST(GpuPipeline, ExpertsMatchOneCpu) {
  Recipe recipe{Design::Mixtral, {2, 16, 2, 2, 8, 32, 64, 16}, 4, 8};
  recipe.model.experts.count = 4;
  History one = train(recipe, {}, 2);
  for (auto [mesh, microbatches] :
       {std::pair("expert=4", 1), {"stage=2,expert=2", 2}}) {
    recipe.microbatches = microbatches;
    JitOptions options = optionsFor(mesh);
    options.context = gpus();
    expectSame(train(recipe, options, 2), one, 1e-5);
  }
}

TEST(GpuPipeline, T5MatchesOneCpuOverTenSteps) {
  Recipe recipe{Design::T5, {1, 16, 2, 2, 8, 32, 96, 16, true, 0.1}, 6, 16};
  recipe.warmup = 0;
  recipe.learningRate = 3e-3;
  History one = train(recipe, {}, 10);
  recipe.microbatches = 3;
  JitOptions options = optionsFor("stage=2,data=2,tensor=2");
  options.context = gpus(MatmulChoice::CublasLt);
  expectSame(train(recipe, options, 10), one, 1e-4);
}

TEST(GpuPipeline, EveryScheduleMatchesTheCpu) {
  using enum PipelineSchedule;
  for (PipelineSchedule schedule : {OneForwardOneBackward, GPipe, Interleaved})
    expectMatchesCpu(Design::Gpt2, schedule == GPipe ? DType::BF16 : DType::F32,
                     "stage=3", MatmulChoice::Weft, {.schedule = schedule}, 4);
}

using TrueSize =
    ::testing::TestWithParam<std::pair<const char *, const char *>>;

TEST_P(TrueSize, EveryKernelAssemblesAndOursDoNotSpill) {
  Recipe recipe = must(preset(GetParam().first));
  recipe.model.precision.compute = DType::BF16;
  Trainer trainer =
      trainerFor(recipe, GetParam().second, gpus(MatmulChoice::Hopper));
  Compiled step = must(trainer.step.compile(must(trainer.init.evalShape()),
                                            trainer.abstractBatch()));
  EXPECT_THAT(plainKernels(step.executable()), ::testing::IsEmpty());
  EXPECT_EQ(errorOf(deserialize(serialize(step.executable()))), "no error");
  auto assembleFor = [&](int architecture) {
    for (const GpuKernel &kernel : step.executable().gpu.kernels) {
      bool isForHopper = absl::StrContains(kernel.ptx, ".target sm_90a");
      // Only a long run assembles sm_80's kernels for Hopper too.
      if (isForHopper ? architecture != 90
                      : architecture == 90 && cases(1) == 1)
        continue;
      gpusim::Assembly assembly = gpusim::assemble(kernel.ptx, architecture);
      // That is all that ptxas says when it serializes a kernel's wgmmas.
      EXPECT_THAT(assembly.log, Not(HasSubstr("Performance Loss")));
      EXPECT_TRUE(assembly.isValid) << assembly.log;
      EXPECT_LE(kernel.sharedBytes, (isForHopper ? 227 : 99) << 10)
          << kernel.symbol;
      EXPECT_LE(assembly.registers * kernel.threads, 1 << 16) << kernel.symbol;
      if (recipe.model.headSize <= 128 ||
          !kernel.symbol.starts_with("weftFlash"))
        EXPECT_EQ(assembly.spillBytes, 0) << assembly.log;
    }
  };
  std::future<void> hopper = std::async(assembleFor, 90);
  assembleFor(80);
  hopper.get();
}
INSTANTIATE_TEST_SUITE_P(, TrueSize,
                         ::testing::Values(std::pair("gpt2", ""),
                                           std::pair("llama3-8b", "fsdp=64"),
                                           std::pair("gpt-j-6b", "tensor=8")));

} // namespace
} // namespace weft::test
