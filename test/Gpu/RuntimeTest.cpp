// Streams, memory and collectives on simulated GPUs.

#include "Awkward.h"
#include "Simulated.h"

#include <thread>

namespace weft::test {
namespace {

Tensor filled(const Shape &shape, float value) {
  return Tensor::from(std::vector(shape.elements(), value), shape);
}

TEST(GpuRuntime, AStepNeitherWaitsNorAllocates) {
  Context context = gpus();
  auto step = jit(
      [](const Tensor &x, const Tensor &by) {
        return std::pair(x + mean(by), sum(x));
      },
      {.mesh = {{"x", 2}}, .shardings = {{"arg0", {"x"}}}, .context = context});
  Tensor x = filled({8}, 0);
  auto advance = [&] { x = must(step(std::move(x), filled({4}, 1))).first; };
  advance();
  advance();
  ASSERT_EQ(valuesOf(x)[0], 2);
  int64_t accesses = simulation().counts.accesses,
          used = simulation().memory.usedOn(0);
  advance();
  advance();
  // The simulator runs nothing until the host waits.
  EXPECT_EQ(simulation().counts.accesses, accesses);
  EXPECT_EQ(simulation().memory.usedOn(0), used);
  EXPECT_EQ(valuesOf(x)[7], 4);
}

TEST(GpuRuntime, LongCopiesPassThroughTheStagingInPieces) {
  std::vector<int32_t> numbers(3'000'001);
  std::iota(numbers.begin(), numbers.end(), 0);
  Tensor placed =
      must(place(Tensor::from(numbers, {std::ssize(numbers)}), {}, {}, gpus()));
  EXPECT_TRUE(must(placed.toVector<int32_t>()) == numbers);
}

TEST(GpuRuntime, TensorsMoveBetweenTargetsAndThreads) {
  auto twice = [](const Tensor &v) { return v * 2; };
  Tensor x =
      must(jit(twice, {.context = gpus()})(must(jit(twice)(filled({3}, 1)))));
  std::jthread([&] { x = must(jit(twice, {.context = gpus()})(x)); }).join();
  EXPECT_THAT(valuesOf(must(jit(twice)(x))), ElementsAre(16, 16, 16));
  EXPECT_EQ(gpusim::currentDevice(), -1);
}

TEST(GpuRuntime, AnExecutableRunsOnlyOnItsTarget) {
  Tensor x = filled({3}, 1);
  Executable stored = must(deserialize(serialize(
      must(jit([](const Tensor &v) { return sum(v); }, {.context = gpus()})
               .compile(x))
          .executable())));
  NamedTensors inputs = {{"arg0", must(x.toHost())}};
  EXPECT_THAT(must(runNamed(gpus().runtime(), stored, inputs))
                  .at("result")
                  .toVector<float>(),
              ElementsAre(3));
  EXPECT_THAT(errorOf(runNamed(Context().runtime(), stored, inputs)),
              HasSubstr("compiled for the target cuda, not cpu"));
}

TEST(GpuRuntime, EveryDTypeIsReducedAcrossGpus) {
  Tensors inputs;
  for (DType dtype : allDTypes())
    inputs.push_back(awkwardPairs(dtype)[0]);
  Function reduce = [](const Tensors &all) {
    Tensors results;
    for (const Tensor &x : all) {
      Tensor rows = constrain(
          concatenate(
              {x, slice(x, 0, 1, x.shape()[0]), ones({1, 1}, x.dtype())}, 0),
          {"x"});
      results.insert(results.end(), {max(rows), min(rows)});
      if (isInteger(x.dtype()))
        results.insert(results.end(), {sum(rows), product(rows)});
    }
    // The NaN is on one GPU only.
    Tensor one =
        constrain(slice(all.back(), 0, -2, all.back().shape()[0]), {"x"});
    results.insert(results.end(), {max(one), min(one)});
    return results;
  };
  expectMatchesReference(reduce, inputs, 0,
                         {.mesh = {{"x", 2}}, .context = gpus()});
}

TEST(GpuRuntime, SmallCollectivesAreCombinedAndLargeOnesOverlapMatmuls) {
  std::mt19937 random(1);
  auto slopes = grad([](const Tensors &x, Tensor h) {
    for (size_t i = 0; i < x.size(); i += 2)
      h = tanh(matmul(h, x[i]) + x[i + 1]);
    return sum(h);
  });
  Tensors weights;
  Tensor batch = randomTensor(random, {DType::F32, {4, 136}});
  JitOptions options{
      .mesh = {{"x", 2}}, .batch = {{"arg1"}, "x"}, .context = gpus()};
  for (int i = 0; i < 6; i += 2) {
    weights.insert(weights.end(),
                   {randomTensor(random, {DType::F32, {136, 136}}, -0.1, 0.1),
                    randomTensor(random, {DType::F32, {136}})});
    options.shardings.push_back({absl::StrCat("*.", i), {"x"}});
    options.shardings.push_back({absl::StrCat("*.", i + 1), {none}});
  }
  auto sharded = jit(slopes, options);
  Tensors expected = must(jit(slopes)(weights, batch)),
          actual = must(sharded(weights, batch));
  for (size_t i = 0; i < weights.size(); ++i)
    EXPECT_TRUE(isNear(actual[i], expected[i], 1e-5));

  Executable executable = must(sharded.compile(weights, batch)).executable();
  int allReduces = 0, large = 0, hidden = 0;
  for (auto step = executable.steps.begin(); step != executable.steps.end();
       ++step) {
    const auto *work = std::get_if<CollectiveStep>(&step->work);
    allReduces += work && work->kind == CollectiveStep::Kind::AllReduce;
    if (!work || work->kind == CollectiveStep::Kind::AllReduce)
      continue;
    auto user =
        std::find_if(step + 1, executable.steps.end(), [&](const Step &later) {
          return std::ranges::count(later.operands, step->results[0]) +
                     std::ranges::count(later.results, step->operands[0]) >
                 0;
        });
    ++large;
    hidden += std::any_of(step, user, [](const Step &s) {
      return std::holds_alternative<MatmulStep>(s.work);
    });
  }
  EXPECT_EQ(allReduces, 1) << stepsOf(executable);
  // Nothing comes before the first gather, or after the last scatter.
  EXPECT_EQ(hidden, large - 2) << stepsOf(executable);
}

TEST(GpuRuntime, GroupsThatAddTheSameTermsGetTheSameBits) {
  std::mt19937 random(5);
  expectMatchesReference(
      [](const Tensors &x) {
        return Tensors{constrain(sum(x[0], 0), {none}),
                       constrain(sum(x[0], 0), {"x"}),
                       constrain(sum(x[1], 0), {none})};
      },
      {randomTensor(random, {DType::F32, {3, 600}}),
       randomTensor(random, {DType::F32, {3, 20002}})},
      1e-6,
      {.mesh = {{"x", 3}, {"y", 2}},
       .shardings = {{"arg0.*", {"x", none}}},
       .context = gpus()});
}

TEST(GpuKernels, IntegerScattersAreAtomicAndOtherLongOnesAreReported) {
  std::mt19937 random(6);
  Tensor bins = randomTensor(random, {DType::I32, {70000}}, 0, 9);
  auto histograms = [&](DType dtype) -> Function {
    return [=](const Tensors &x) {
      Tensors results;
      for (Combiner combiner : {Combiner::Sum, Combiner::Max, Combiner::Min})
        results.push_back(scatter(zeros({9}, dtype), {x[0]}, {0},
                                  (x[0] - 4).astype(dtype), combiner));
      return results;
    };
  };
  for (DType dtype : {DType::I32, DType::U64})
    EXPECT_THAT(expectMatchesCpu(histograms(dtype), {bins}, 0),
                Not(HasSubstr("plain")));
  EXPECT_THAT(plainKernels(must(jit(histograms(DType::F32), {.context = gpus()})
                                    .compile(Tensors{bins}))
                               .executable()),
              ElementsAre(HasSubstr("in order"), HasSubstr("in order")));
}

TEST(GpuKernels, MapsUseWideAccesses) {
  simulation().counts = {};
  std::mt19937 random(2);
  expectMatchesCpu([](const Tensors &x) { return Tensors{x[0] * x[1] + 1}; },
                   {randomTensor(random, {DType::BF16, {33, 64}}),
                    randomTensor(random, {DType::BF16, {64}})},
                   0);
  EXPECT_EQ(simulation().counts.wideAccesses, simulation().counts.accesses);
}

TEST(GpuKernels, TeamsOfEveryShapeReduce) {
  std::mt19937 random(3);
  for (const Shape &shape : {Shape{17, 5000}, Shape{700, 24}, Shape{3, 300, 7}})
    expectMatchesCpu(
        [](const Tensors &x) {
          return Tensors{
              softmax(x[0]),         sum(x[0], 0),
              max(x[0], -2),         argmax(x[0], -1),
              any(x[0] > 0.999, -1), sum(x[0].astype(DType::F64), -1),
              argsort(x[0])};
        },
        {randomTensor(random, {DType::F32, shape})}, 1e-5);
}

TEST(GpuKernels, ADeterministicScatterAddsInOrderWithoutAtomics) {
  std::mt19937 random(4);
  Function add = [](const Tensors &x) {
    return Tensors{scatter(x[0], {x[1]}, {0}, x[2], Combiner::Sum)};
  };
  Tensors inputs = {randomTensor(random, {DType::F32, {70, 8}}),
                    randomTensor(random, {DType::I32, {300}}, -2, 72),
                    randomTensor(random, {DType::F32, {300, 8}})};
  simulation().counts = {};
  expectMatchesCpu(add, inputs, 0, {.context = gpus(MatmulChoice::Auto, true)});
  EXPECT_EQ(simulation().counts.atomics, 0);
  expectMatchesCpu(add, inputs, 1e-6);
  EXPECT_GT(simulation().counts.atomics, 0);
}

} // namespace
} // namespace weft::test
