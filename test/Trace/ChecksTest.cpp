// The checks on branches, carries and accumulators, as a C++ program meets
// them.

#include "Tensors.h"

namespace weft::test {
namespace {

int linesOf(const std::string &text) {
  return int(std::ranges::count(text, '\n')) + 1;
}

TEST(Checks, BranchErrorsAreShortForAnyNumberOfLeaves) {
  for (int count : {3, 3000}) {
    int line = __LINE__ + 4;
    absl::Status status =
        jit([&](const Tensors &grads, const Tensor &rate) {
          auto update = [&] {
            return treeMap([&](const Tensor &g) { return -(g * rate); }, grads);
          };
          return cond(rate > 0, [&] { return grads; }, update);
        })
            .compile(Tensors(count, Tensor::abstract({DType::BF16, {4, 4}})),
                     Tensor::scalar(1.f))
            .status();
    EXPECT_THAT(
        errorOf(status),
        AllOf(HasSubstr(absl::StrCat("cond branches disagree on the dtype of ",
                                     count, " of ", count)),
              HasSubstr("true branch bf16, false branch f32: 0, 1"),
              HasSubstr(absl::StrCat("all ", count,
                                     " became f32 here, in mul(bf16, f32)")),
              HasSubstr("cast the false branch to bf16")));
    EXPECT_LE(linesOf(errorOf(status)), 15);
    Diagnostic error = diagnosticsOf(status).at(0);
    EXPECT_EQ(std::ssize(error.paths), count);
    EXPECT_EQ(error.notes.at(0).location.line, line);
  }
}

TEST(Checks, TheDivisibilityErrorIsShortAndHasEveryOffender) {
  Tensors leaves;
  for (int i = 0; i < 3000; ++i)
    leaves.push_back(Tensor::abstract({DType::F32, {2 * (i % 100) + 1}}));
  absl::Status status =
      jit([](const Tensors &) { return ones({}); },
          {.mesh = {{"x", 2}}, .shardings = {{"arg0.*", {"x"}}}})
          .compile(leaves)
          .status();
  EXPECT_LE(linesOf(errorOf(status)), 15);
  ASSERT_EQ(diagnosticsOf(status).size(), 1U);
  EXPECT_EQ(diagnosticsOf(status)[0].paths.size(), 3000U);
}

template <class Fn>
std::string errorIn(Fn fn, const JitOptions &options = {}) {
  return errorOf(jit(fn, options).compile());
}

TEST(Checks, BranchesAndCarriesAgreeInStructureAndShape) {
  using Named = std::map<std::string, Tensor>;
  auto yes = [] { return ones({}, DType::Bool); };
  EXPECT_THAT(errorIn([&] {
                return cond(
                    yes(), [] { return Named{{"a", ones({})}}; },
                    [] { return Named{{"b", ones({})}}; });
              }),
              AllOf(HasSubstr("only the true branch has a"),
                    HasSubstr("only the false branch has b")));
  EXPECT_THAT(errorIn([&] {
                return switchOn(
                    ones({}, DType::I32),
                    {[] { return ones({2}); }, [] { return ones({3}); }});
              }),
              HasSubstr("branch 0 [2], branch 1 [3]"));
  EXPECT_THAT(errorIn([&] {
                return cond(
                    yes(), [] { return std::pair(ones({}), 1); },
                    [] { return std::pair(ones({}), 2); });
              }),
              HasSubstr("only tensors can depend on what runs"));
  EXPECT_THAT(errorIn([] {
                return fold([](const Tensors &c,
                               const Tensor &x) { return Tensors{c[0], x}; },
                            Tensors{ones({})}, arange(2));
              }),
              HasSubstr("only the next value has 1"));
  EXPECT_THAT(errorIn([&] {
                return whileLoop([&](const Tensor &) { return yes(); },
                                 [](const Tensor &c) { return c + ones({2}); },
                                 ones({}));
              }),
              HasSubstr("first value [], next value [2]"));
}

TEST(Checks, ACarryThatIsPromotedPointsAtTheMultiply) {
  auto run = [](bool casts) {
    return jit(
        grad([=](const Tensor &scales) {
          auto layer = [&](const Tensor &x, const Tensor &scale) {
            return casts ? (x * scale).astype(x.dtype()) : x * scale;
          };
          return sum(fold(
              layer, constrain(ones({2, 4, 8}, DType::BF16), {"dp"}), scales));
        }),
        {.mesh = {{"dp", 2}}})(Tensor::from(std::vector(24, 2.f), {3, 8}));
  };
  EXPECT_THAT(errorOf(run(false)),
              AllOf(HasSubstr("it became f32 here, in mul(bf16, f32)"),
                    HasSubstr("cast the next value to bf16")));
  EXPECT_THAT(valuesOf(must(run(true))), ::testing::Each(32));
}

TEST(Checks, MisuseOfRegions) {
  auto halve = [](const Tensor &x) {
    return whileLoop([](const Tensor &v) { return v > 1; },
                     [](const Tensor &v) { return v / 2; }, x);
  };
  EXPECT_THAT(errorIn([&] { return grad(halve)(ones({})); }),
              HasSubstr("cannot differentiate a while loop"));
  EXPECT_THAT(
      errorIn([] {
        Tensor leaked;
        fold([&](const Tensor &c, const Tensor &x) { return leaked = c + x; },
             ones({}), arange(2));
        return leaked;
      }),
      HasSubstr(
          "made inside a branch, loop or transformed function that has ended"));
  EXPECT_THAT(errorIn([] {
                return cond(
                    ones({2}) > 0, [] { return ones({}); },
                    [] { return ones({}); });
              }),
              HasSubstr("expected a bool scalar"));
  EXPECT_THAT(errorIn([] {
                return vmap([](const Tensor &a, const Tensor &b) {
                  return a + b;
                })(ones({2}), ones({3}));
              }),
              HasSubstr("a first dimension of 2"));
  EXPECT_THAT(errorIn([] {
                return grad([](const Tensor &w) {
                  return customVjp(
                      [&](const Tensor &v) { return std::pair(v * w, v); },
                      [](const Tensor &, const Tensor &d) { return d; }, 2 * w);
                })(ones({}));
              }),
              HasSubstr("being differentiated, but is not its input"));
}

TEST(Checks, ANarrowRunningSumEarnsAWarningThatCanBeAcceptedOrFatal) {
  auto total = [](bool accepts) {
    return [=] {
      auto add = [&](const Tensor &sum, const Tensor &x) {
        return accepts ? acceptRounding(sum + x) : sum + x;
      };
      return fold(add, zeros({}, DType::BF16), ones({512}, DType::BF16));
    };
  };
  EXPECT_THAT(valuesOf(must(jit(total(false))())), ElementsAre(256));
  EXPECT_THAT(
      toString(must(jit(total(false)).compile()).warnings().at(0)),
      HasSubstr("warning: a running sum or average is kept in 16 bits"));
  EXPECT_THAT(errorIn(total(false), {.warnings = Warnings::AreErrors}),
              HasSubstr("error: a running sum"));
  EXPECT_TRUE(must(jit(total(false), {.warnings = Warnings::Ignore}).compile())
                  .warnings()
                  .empty());
  EXPECT_EQ(errorIn(total(true), {.warnings = Warnings::AreErrors}),
            "no error");
}

TEST(Checks, ASlowAverageInBFloat16WarnsButAResidualStreamDoesNot) {
  auto warnings =
      [](const std::function<Tensor(const Tensor &, const Tensor &)> &next) {
        Tensor x = Tensor::abstract({DType::BF16, {4}});
        return must(jit(next).compile(abstractOf(x), x)).warnings().size();
      };
  EXPECT_EQ(warnings([](const Tensor &v, const Tensor &g) {
              return 0.999 * v + 0.001 * square(g);
            }),
            1U);
  EXPECT_EQ(
      warnings([](const Tensor &v, const Tensor &g) { return 0.5 * v + g; }),
      0U);
  EXPECT_EQ(warnings([](const Tensor &x, const Tensor &w) {
              return x + tanh(x * w);
            }),
            0U);
}

} // namespace
} // namespace weft::test
