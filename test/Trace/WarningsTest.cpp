// Warnings reach the user, and only true ones do.

#include "Tensors.h"

namespace weft::test {
namespace {

Context quiet() {
  return Context({.sink = [](const Diagnostic &) {}});
}

/// Also checks that each is an error under Warnings::AreErrors.
std::string warningsOf(const std::function<Tensor()> &fn,
                       JitOptions options = {}) {
  options.context = quiet();
  std::string text;
  Compiled compiled = must(jit(fn, options).compile());
  for (const Diagnostic &warning : compiled.warnings())
    text += warning.message;
  options.warnings = Warnings::AreErrors;
  EXPECT_THAT(errorOf(jit(fn, options).compile()),
              HasSubstr(text.empty() ? "no error" : text));
  return text;
}

Tensor weights() { return ones({4, 4}).named({"embed", "mlp"}); }

TEST(Warnings, AMisspeltRuleDrawsOne) {
  EXPECT_THAT(
      warningsOf(weights, {.mesh = {{"x", 2}}, .rules = {{"mpl", "x"}}}),
      HasSubstr("has the logical axis 'mpl'"));
}

TEST(Warnings, ARuleThatIsUsedInsideOrOverruledDrawsNone) {
  EXPECT_EQ(
      warningsOf(
          [] { return weights() + constrainLogical(ones({4}), {"batch"}); },
          {.mesh = {{"x", 2}}, .rules = {{"batch", "x"}}}),
      "");
  EXPECT_EQ(warningsOf(weights, {.mesh = {{"x", 2}},
                                 .shardings = {{"result", {"x"}}},
                                 .rules = {{"mlp", "x"}}}),
            "");
}

TEST(Warnings, ASpareRuleDrawsOneInAStepButNotWhereStateIsMade) {
  JitOptions options = {.mesh = {{"x", 2}, {"y", 2}},
                        .rules = {{"batch", "x"}, {"mlp", "y"}}};
  auto step = [] {
    return grad([](const Tensor &w) { return sum(w); })(weights());
  };
  EXPECT_EQ(warningsOf(weights, options), "");
  EXPECT_THAT(warningsOf(step, options), HasSubstr("'batch'"));
  options.rules[0].isOptional = true;
  EXPECT_EQ(warningsOf(step, options), "");
  options.rules.push_back({"Embd", "x"});
  EXPECT_THAT(warningsOf(weights, options), HasSubstr("'Embd'"));
}

TEST(Warnings, WithoutASinkTheyGoToStandardError) {
  auto printed = [](Warnings warnings) {
    ::testing::internal::CaptureStderr();
    must(jit(
        weights,
        {.mesh = {{"x", 2}}, .rules = {{"mpl", "x"}}, .warnings = warnings})());
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(printed(Warnings::Report), HasSubstr("warning: no argument"));
  EXPECT_EQ(printed(Warnings::Ignore), "");
}

TEST(Warnings, ALossThatIgnoresItsArgumentDrawsOne) {
  auto step = [] {
    Tensor w = ones({2});
    return grad([&](const Tensor &given) {
      return sum(square(shardLike(w, given)));
    })(w);
  };
  EXPECT_THAT(warningsOf(step),
              HasSubstr("does not depend on its first argument"));
  EXPECT_THAT(errorOf(jit(step, {.warnings = Warnings::AreErrors,
                                 .engine = Engine::Reference})()),
              HasSubstr("does not depend on its first argument"));
}

TEST(Warnings, AGradientThatIsRightlyZeroDrawsNone) {
  using Loss = std::function<Tensor(const Tensor &)>;
  Loss linear = [](const Tensor &x) { return 3 * x; };
  for (const Loss &loss : std::vector<Loss>{
           grad(linear), [](const Tensor &x) { return stopGradient(x); },
           [](const Tensor &x) { return where(x > 0, 1.0, 2.0); },
           [](const Tensor &x) { return remat([&] { return floor(x); })(); }})
    EXPECT_EQ(warningsOf([&] { return grad(loss)(ones({})); }), "");
}

TEST(Warnings, ClippingToZeroDrawsOne) {
  EXPECT_THAT(warningsOf([] { return clipByGlobalNorm(ones({2}), 0).first; }),
              HasSubstr("makes every gradient zero"));
}

} // namespace
} // namespace weft::test
