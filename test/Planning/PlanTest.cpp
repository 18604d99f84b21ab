// What a plan says before launch, in each of its forms.

#include "Tensors.h"

#include <nlohmann/json.hpp>

namespace weft::test {
namespace {

using Weights = std::map<std::string, Tensor>;

constexpr int MatmulLine = __LINE__ + 1;
Tensor hiddenOf(const Tensor &x, const Tensor &up) { return matmul(x, up); }

Tensor loss(const Weights &weights, const Tensor &x) {
  Tensor hidden = checkpointName(hiddenOf(x, weights.at("up")), "hidden");
  return sum(square(matmul(tanh(hidden), weights.at("down"))));
}

JitOptions megatron() {
  return {.names = {"weights", "x"},
          .mesh = {{"data", 2}, {"tensor", 4}},
          .shardings = {{"weights.up", {none, "tensor"}},
                        {"weights.down", {"tensor"}}},
          .batch = {{"x"}, "data"}};
}

absl::StatusOr<Plan> planFor(const JitOptions &options, int64_t batch = 4096,
                             const std::string &topology = "a100-8") {
  Weights weights = {{"up", Tensor::abstract({DType::BF16, {1024, 4096}})},
                     {"down", Tensor::abstract({DType::BF16, {4096, 1024}})}};
  return jit(grad(loss), options)
      .plan(must(Topology::named(topology)), weights,
            Tensor::abstract({DType::BF16, {batch, 1024}}));
}

TEST(Plan, CountsMemoryTrafficAndWork) {
  Plan plan = must(planFor(megatron()));
  EXPECT_EQ(plan.parameters, 2 * 1024 * 4096);
  EXPECT_EQ(plan.weightBytes, 2 * 1024 * 1024 * 2);
  EXPECT_EQ(plan.batchBytes, 2048 * 1024 * 2);
  int64_t sent = 0, fullest = 0;
  for (const Plan::Collective &entry : plan.collectives)
    sent += entry.bytesSent;
  EXPECT_EQ(sent, plan.summary.bytesSent);
  for (const Plan::Moment &moment : plan.timeline)
    fullest = std::max(fullest, moment.activationBytes + moment.otherBytes);
  EXPECT_LE(fullest, plan.summary.arenaBytes);
  EXPECT_GE(fullest, plan.summary.arenaBytes * 3 / 4);

  ASSERT_TRUE(plan.prediction);
  Prediction prediction = plan.prediction.value_or(Prediction());
  // Two products forward and three backward.
  EXPECT_EQ(prediction.flops, 5 * 2.0 * 2048 * 1024 * 1024);
  EXPECT_GT(prediction.computeSeconds, prediction.flops / 312e12);
  EXPECT_GT(prediction.seconds, prediction.computeSeconds);
  EXPECT_LE(prediction.seconds,
            (prediction.computeSeconds + prediction.collectiveSeconds) *
                1.000001);
}

TEST(Plan, CountsLaunchesAndTheirBytesInEveryRoundOfALoop) {
  constexpr int64_t Rounds = 5, Row = int64_t(64) * 4;
  auto fn = jit([](const Tensor &start, const Tensor &rows) {
    return fold([](const Tensor &c, const Tensor &row) { return c * c + row; },
                start, rows);
  });
  const Tensor start = Tensor::abstract({DType::F32, {64}}),
               rows = Tensor::abstract({DType::F32, {Rounds, 64}});
  for (const Plan &plan :
       {must(fn.compile(start, rows)).plan(),
        must(fn.plan(must(Topology::named("h100-1")), start, rows)),
        must(fn.plan(must(Topology::named("tpu-v5e-1")), start, rows))}) {
    // The carry is copied once. Each round reads it and a row, and writes it.
    nlohmann::json json = nlohmann::json::parse(jsonReport(plan));
    EXPECT_EQ(json["launches"], 1 + Rounds);
    EXPECT_EQ(json["bytes_moved_per_device"], 2 * Row + Rounds * 3 * Row);
    for (const std::string &report : {textReport(plan), htmlReport(plan)})
      EXPECT_THAT(report,
                  HasSubstr("6 launches, which read and write 4.25 KiB"));
  }
}

TEST(Plan, OneThatDoesNotFitSaysWhatWouldHelp) {
  EXPECT_EQ(errorOf(must(planFor(megatron())).checkFits()), "no error");
  absl::Status status = must(planFor(megatron(), 1 << 25)).checkFits();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(errorOf(status),
              AllOf(HasSubstr("does not fit a100-8"), HasSubstr("PlanTest.cpp"),
                    HasSubstr("help: use remat"), Not(HasSubstr("optimizer"))));
  EXPECT_THAT(errorOf(planFor(megatron(), 4096, "h100-64")),
              HasSubstr("has 8 devices, but h100-64 has 64"));
}

TEST(Plan, ShardingsExplainThemselves) {
  Plan plan = must(planFor(megatron()));
  EXPECT_THAT(
      must(plan.explain("weights.up")),
      AllOf(HasSubstr(
                "dimension 1 is split over tensor: the pattern 'weights.up'"),
            HasSubstr("PlanTest.cpp")));
  EXPECT_THAT(must(plan.explain("hidden")),
              AllOf(HasSubstr("lies as [data, tensor]"),
                    HasSubstr("data: dot, following 'x'"),
                    HasSubstr("tensor: dot, following 'weights.up'"),
                    HasSubstr(absl::StrCat("PlanTest.cpp:", MatmulLine))));
  EXPECT_THAT(errorOf(plan.explain("hiden")),
              HasSubstr("no argument, result or named value"));
}

TEST(Plan, ALargeParameterThatNoRuleMatchesDrawsAWarning) {
  JitOptions options = megatron();
  options.warnings = Warnings::AreErrors;
  EXPECT_EQ(errorOf(planFor(options)), "no error");
  options.shardings.pop_back();
  EXPECT_THAT(
      errorOf(planFor(options)),
      HasSubstr(
          "no sharding rule matches 8.00 MiB of parameters: weights.down"));
}

TEST(Plan, ReportsKeepNamesAsTextAndThePageNeedsNoOtherFile) {
  const std::string hostile = "<script src=\"x\">&'";
  JitOptions options = megatron();
  options.name = options.names[1] = options.batch.arguments[0] = hostile;
  Plan plan = must(planFor(options));

  nlohmann::json json = nlohmann::json::parse(jsonReport(plan));
  EXPECT_EQ(json["inputs"][2]["name"], hostile);
  EXPECT_EQ(json["fits"], true);
  EXPECT_EQ(json["collectives"].size(), plan.collectives.size());
  EXPECT_EQ(json["topology"]["chip"]["flops"], 312e12);
  EXPECT_THAT(htmlReport(plan),
              AllOf(HasSubstr("&lt;script src=&quot;x&quot;&gt;&amp;&#39;"),
                    HasSubstr("<svg"), Not(HasSubstr("<script")),
                    Not(HasSubstr("href")), Not(HasSubstr("url("))));
  EXPECT_THAT(textReport(plan),
              AllOf(HasSubstr("all-reduce"), HasSubstr("set aside"),
                    HasSubstr("predicted step")));
  EXPECT_THAT(errorOf(writeReport("plan.pdf", plan)), HasSubstr("*.html"));
}

TEST(Plan, ItsExecutableCannotBeRun) {
  EXPECT_THAT(
      errorOf(Context().runtime().load(must(planFor(megatron())).executable)),
      HasSubstr("plan"));
}

TEST(Limits, ProgramSizeIsFlatInDevicesLayersAndMicrobatches) {
  auto steps = [](int64_t devices, int64_t layers, int64_t microbatches) {
    auto total = [](const Tensor &stack, const Tensor &x) {
      return sum(fold(
          [](const Tensor &c, const Tensors &layer) {
            return nn::dropout(foldIn(randomKey(0), layer[1]),
                               matmul(c, layer[0]), 0.5);
          },
          x, Tensors{stack, arange(stack.shape()[0])}));
    };
    return must(jit(grad(total), {.mesh = {{"data", devices}},
                                  .batch = {{"arg1"}, "data", microbatches}})
                    .compile(Tensor::abstract({DType::F32, {layers, 16, 16}}),
                             Tensor::abstract({DType::F32, {1 << 16, 16}})))
        .executable()
        .steps.size();
  };
  size_t base = steps(8, 8, 2);
  for (size_t other : {steps(2, 8, 2), steps(512, 8, 2), steps(8, 64, 2),
                       steps(8, 512, 2), steps(8, 8, 64)})
    EXPECT_LE(other, base + 2);
}

Tensor nested(int depth) {
  return depth == 0
             ? ones({})
             : fold([&](const Tensor &c,
                        const Tensor &) { return c + nested(depth - 1); },
                    ones({}), arange(1));
}

TEST(Limits, WhatIsPastThemIsRefused) {
  auto errorFor = [](const std::function<Tensor()> &fn, const Mesh &mesh = {}) {
    return errorOf(jit(fn, {.mesh = mesh}).compile());
  };
  EXPECT_EQ(errorFor([] { return nested(16); }), "no error");
  EXPECT_THAT(errorFor([] { return nested(17); }), HasSubstr("16"));
  EXPECT_THAT(errorFor([] {
                return ones(std::vector<int64_t>(Shape::MaxRank + 1, 1));
              }),
              HasSubstr("limit"));
  EXPECT_THAT(errorFor([] { return ones({}); }, {{"a", 1 << 20}, {"b", 2}}),
              HasSubstr("1048576"));
  EXPECT_THAT(
      errorFor([] { return constrain(ones({int64_t(1) << 31}), {"a"}); },
               {{"a", 2}}),
      HasSubstr("fewer than 2^31"));
  EXPECT_THAT(errorOf(compile(std::string(1 << 20, '['), "deep.mlir")),
              HasSubstr("nest past the limit"));
}

} // namespace
} // namespace weft::test
