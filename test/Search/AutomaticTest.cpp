// Shardings, stages and recomputation that no one asked for by name.

#include "Tensors.h"
#include "weft/weft.h"

namespace weft::test {
namespace {

using Weights = std::map<std::string, Tensor>;

Tensor abstract(const Shape &shape) {
  return Tensor::abstract({DType::BF16, shape});
}

Weights mlpOf(int layers, int64_t width) {
  Weights weights;
  for (int i = 0; i < layers; ++i) {
    weights[absl::StrCat(i, ".up")] = abstract({width, 4 * width});
    weights[absl::StrCat(i, ".down")] = abstract({4 * width, width});
  }
  return weights;
}

Weights descend(const Weights &weights, const Tensor &x) {
  auto loss = [&](const Weights &w) {
    Tensor y = x;
    for (size_t i = 0; i < w.size() / 2; ++i)
      y = y + matmul(nn::gelu(matmul(y, w.at(absl::StrCat(i, ".up")))),
                     w.at(absl::StrCat(i, ".down")));
    return mean(square(y));
  };
  return treeMap([](const Tensor &w, const Tensor &g) { return w - g / 8; },
                 weights, grad(loss)(weights));
}

JitOptions automatic(const Mesh &mesh) {
  return {
      .names = {"w", "x"}, .mesh = mesh, .batch = {{"x"}}, .autoShard = true};
}

Plan planOf(const JitOptions &options, int64_t rows, int64_t width,
            const Topology &machine = must(Topology::named("h100-4"))) {
  return must(jit(descend, options)
                  .plan(machine, mlpOf(3, width), abstract({rows, width})));
}

std::string specOf(const Plan &plan, const std::string &name) {
  return toString(describe(plan.find(name)->sharding, plan.executable->mesh));
}

TEST(AutoShard, SplitsTheBatchOrTheWeightsWhicheverIsLarger) {
  Plan tall = planOf(automatic({{"x", 4}}), 1 << 20, 256);
  EXPECT_EQ(specOf(tall, "x"), "[x, -]");
  Plan wide = planOf(automatic({{"x", 4}}), 64, 8192);
  EXPECT_EQ(specOf(wide, "w.1.up"), "[-, x]");
  EXPECT_EQ(specOf(wide, "w.1.down"), "[x, -]");
  EXPECT_THAT(must(wide.explain("w.1.up")), HasSubstr("the solver's choice"));
}

TEST(AutoShard, NoShardingOfASmallProgramIsPredictedFaster) {
  const std::vector<PartitionSpec> specs = {{}, {"x"}, {none, "x"}};
  auto product = [](const Tensor &a, const Tensor &b, const Tensor &c) {
    return matmul(tanh(matmul(a, b)), c);
  };
  Topology machine = must(Topology::named("h100-4"));
  for (auto [rows, inner, columns] : {std::tuple(65536, 512, 512),
                                      {64, 32768, 4096},
                                      {512, 256, 1 << 18},
                                      {8192, 8192, 8192}}) {
    auto secondsWith = [&](JitOptions options) {
      options.mesh = {{"x", 4}};
      return must(jit(product, options)
                      .plan(machine, abstract({rows, 1024}),
                            abstract({1024, inner}),
                            abstract({inner, columns})))
          .prediction->seconds;
    };
    double least = INFINITY;
    for (int i = 0; i < 27; ++i)
      least =
          std::min(least, secondsWith({.shardings = {{"arg0", specs[i % 3]},
                                                     {"arg1", specs[i / 3 % 3]},
                                                     {"arg2", specs[i / 9]}},
                                       .warnings = Warnings::Ignore}));
    EXPECT_LE(secondsWith({.autoShard = true}), least * 1.001) << rows;
  }
}

TEST(AutoShard, KeepsWhatTheUserAnnotated) {
  JitOptions options = automatic({{"x", 4}});
  options.shardings = {{"w.1.up", {"x", none}}};
  options.warnings = Warnings::Ignore;
  Plan plan = planOf(options, 64, 8192);
  EXPECT_EQ(specOf(plan, "w.1.up"), "[x, -]");
  EXPECT_EQ(specOf(plan, "w.0.up"), "[-, x]");
}

TEST(AutoShard, ItsRulesGiveTheSameShardings) {
  Plan found = planOf(automatic({{"x", 2}, {"y", 2}}), 64, 8192);
  JitOptions pasted = automatic(found.executable->mesh);
  pasted.autoShard = false;
  pasted.shardings = found.rules();
  Plan again = planOf(pasted, 64, 8192);
  for (const Port &port : found.executable->inputs)
    EXPECT_EQ(again.find(port.label())->sharding, port.sharding);
  EXPECT_THAT(rulesReport(found),
              HasSubstr(R"({"w.*.up", {none, {"x", "y"}}},)"));
}

TEST(AutoShard, GivesUpTimeToFit) {
  Topology machine = must(Topology::named("h100-4"));
  Plan roomy = planOf(automatic({{"x", 4}}), 4096, 1024, machine);
  machine.chip.memoryBytes =
      machine.chip.reservedBytes + roomy.summary.peakBytes * 8 / 10;
  Plan tight = planOf(automatic({{"x", 4}}), 4096, 1024, machine);
  EXPECT_EQ(errorOf(tight.checkFits()), "no error");
  EXPECT_GT(tight.prediction->seconds, roomy.prediction->seconds);
}

TEST(AutoRemat, AScanStoresAsMuchAsFits) {
  auto loss = [](const Tensor &layers, const Tensor &x) {
    auto layer = [](Tensor y, const Tensor &w) {
      for (int i = 0; i < 6; ++i)
        y = tanh(matmul(y, w));
      return y;
    };
    return mean(square(fold(layer, x, layers)));
  };
  std::mt19937 random(0);
  Tensor layers = randomTensor(random, {DType::F32, {8, 16, 16}}, -0.4, 0.4),
         x = randomTensor(random, {DType::F32, {256, 16}}, -1, 1);
  auto plain = jit(grad(loss));
  int64_t whole = must(plain.compile(layers, x)).summary().peakBytes;
  for (int64_t percent : {80, 55}) {
    int64_t limit = whole * percent / 100;
    auto tight = jit(grad(loss), {.context = Context({.memoryLimit = limit}),
                                  .autoRemat = true});
    int64_t peak = must(tight.compile(layers, x)).summary().peakBytes;
    EXPECT_LE(peak, limit);
    EXPECT_GT(peak, limit - whole / 5);
    EXPECT_TRUE(isNear(must(tight(layers, x)), must(plain(layers, x)), 1e-6));
  }
}

TEST(Parallelize, ItsOptionsGiveTheListedPlan) {
  SearchOptions search{.topology = must(Topology::named("h100-4")), .keep = 1};
  int reports = 0;
  search.onProgress = [&](const SearchOptions::Progress &) { ++reports; };
  Tensor x = abstract({8, 2048, 1024});
  Parallelization found = must(
      parallelize(descend, {.batch = {{"arg1"}}}, search, mlpOf(4, 1024), x));
  Plan again = must(
      jit(descend, found.options).plan(search.topology, mlpOf(4, 1024), x));
  EXPECT_EQ(again.prediction->seconds,
            found.ranking.best[0].plan.prediction->seconds);
  EXPECT_GT(reports, 1);
  EXPECT_THAT(errorOf(parallelize(descend, {}, search, mlpOf(4, 1024), x)),
              HasSubstr("needs to know the batch"));
}

TEST(Calibration, ARateOfInstructionsPricesAnActivation) {
  Topology machine = Topology::nominal(false, 1);
  auto secondsOf = [&](const std::function<Tensor(const Tensor &)> &kernel) {
    return must(jit(kernel).plan(machine, abstract({1 << 20})))
        .prediction->seconds;
  };
  auto cheap = [](const Tensor &x) { return -x; };
  auto dear = [](const Tensor &x) { return tanh(exp(x)); };
  EXPECT_EQ(secondsOf(dear), secondsOf(cheap));
  machine.chip.instructionRate = 1e9;
  EXPECT_GT(secondsOf(dear), 5 * secondsOf(cheap));
}

TEST(Calibration, GivesATopologyThatAFileCanHold) {
  Topology machine = must(calibrate(Context(), 2));
  EXPECT_EQ(machine.deviceCount(), 2);
  EXPECT_GT(machine.chip.instructionRate, 0);
  EXPECT_EQ(toJson(must(Topology::parse(toJson(machine)))), toJson(machine));
  EXPECT_THAT(errorOf(calibrate(Context(), 0)), HasSubstr("at least one"));
}

} // namespace
} // namespace weft::test
