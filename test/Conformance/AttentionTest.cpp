// Attention on merged buffers, against the reference interpreter.

#include "MergedAttention.h"

namespace weft::test {
namespace {

/// Checks the values, and returns the forward step and the gradient's.
std::vector<AttentionStep> check(const MergedAttention &c, double tolerance,
                                 const JitOptions &options = {}) {
  Tensors inputs = c.inputs();
  expectMatchesReference(c, inputs, tolerance, options);
  Compiled compiled = must(jit(c, onTarget(options)).compile(inputs));
  std::vector<AttentionStep> steps;
  for (const Step &step : compiled.executable().steps)
    if (const auto *work = std::get_if<AttentionStep>(&step.work))
      steps.push_back(*work);
  return steps;
}

MATCHER_P2(liesAt, first, pitch, "") {
  return arg.first == first && arg.pitch == pitch;
}

TEST(MergedAttention, QueriesKeysAndValuesShareABufferInAnyOrder) {
  for (auto [dtype, tolerance] :
       {std::pair(DType::BF16, 2e-2), {DType::F32, 1e-5}}) {
    std::vector steps = check({.dtype = dtype,
                               .heads = 4,
                               .size = 40,
                               .order = "vqk",
                               .options = {.causal = true}},
                              tolerance);
    ASSERT_EQ(steps.size(), 2);
    for (const AttentionStep &step : steps)
      EXPECT_THAT(
          std::vector({step.v, step.q, step.k}),
          ElementsAre(liesAt(0, 320), liesAt(80, 320), liesAt(240, 320)));
    EXPECT_THAT(std::vector({steps[1].dv, steps[1].dq, steps[1].dk}),
                ElementsAre(liesAt(0, 320), liesAt(80, 320), liesAt(240, 320)));
    EXPECT_TRUE(steps[1].sumsRows);
  }
}

TEST(MergedAttention, KeysAndValuesShareABufferWithoutQueries) {
  std::vector steps = check(
      {.dtype = DType::F16, .keys = 35, .order = "kv", .hasBias = true}, 4e-3);
  ASSERT_EQ(steps.size(), 2);
  const AttentionStep &step = steps[1];
  EXPECT_THAT(std::vector({step.q, step.k, step.v, step.dq, step.dk, step.dv}),
              ElementsAre(liesAt(0, 0), liesAt(0, 32), liesAt(16, 32),
                          liesAt(0, 0), liesAt(0, 32), liesAt(16, 32)));
  EXPECT_TRUE(step.sumsRows && step.biasGradient);
}

TEST(MergedAttention, HeadsOfAnOddSizeOnSeveralDevices) {
  std::vector steps = check(
      {.dtype = DType::F64, .size = 3}, 1e-12,
      {.mesh = {{"data", 2}}, .shardings = {{"arg0.0", {"data", none, none}}}});
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(steps[1].batch, 1);
  EXPECT_THAT(steps[1].dk, liesAt(6, 18));
}

} // namespace
} // namespace weft::test
