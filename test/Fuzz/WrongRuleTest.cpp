// The tools that prove a partition right must notice one that is wrong.

#include "WrongRule.h"
#include "Generator.h"
#include "Shrink.h"

namespace weft::test {
namespace {

JitOptions verified() {
  return onTarget({.mesh = {{"x", 2}},
                   .shardings = {{"arg0", {none, "x"}}},
                   .verify = true});
}

Tensor rows() {
  return Tensor::from({1.F, 2.F, 3.F, 4.F, 8.F, 7.F, 6.F, 5.F}, {2, 4});
}

TEST(WrongRule, VerifyNamesTheFirstOpAndLineThatDiverge) {
  int line = 0;
  auto fn = [&](const Tensor &x) {
    Tensor scaled = x / sum(x) * 36;
    line = __LINE__ + 1;
    Tensor top = max(scaled, 1);
    return sum(exp(top));
  };
  EXPECT_EQ(errorOf(jit(fn, verified())(rows())), "no error");
  WrongRule fault;
  std::string error = errorOf(jit(fn, verified())(rows()));
  EXPECT_THAT(error,
              AllOf(::testing::ContainsRegex(absl::StrCat(
                        "^[^ ]*WrongRuleTest.cpp:", line, ":[0-9]+: error")),
                    HasSubstr("first diverges at this reduce"),
                    HasSubstr("device 0 has 6 at [0] of f32[2]"),
                    HasSubstr("from the same operands 4")));
}

TEST(WrongRule, VerifyLooksInsideLoops) {
  auto fn = [](const Tensor &x) {
    return fold(
        [&](const Tensor &c, const Tensor &i) { return c + max(x * i); },
        zeros({}), arange(3, DType::F32));
  };
  WrongRule fault;
  EXPECT_THAT(
      errorOf(jit(fn, verified())(rows())),
      AllOf(HasSubstr("this reduce"), HasSubstr("for slice 1 of its loop")));
}

TEST(WrongRule, VerifyLooksInsideAWhileLoopThatAmplifiesRounding) {
  std::mt19937 random(0);
  Tensor x = randomTensor(random, {DType::F32, {2, 4096}});
  auto chaos = [](const Tensor &start) {
    return whileLoop([](const Tensors &c) { return c[0] < 40; },
                     [](const Tensors &c) {
                       return Tensors{c[0] + 1,
                                      sin(3 * c[1] + sum(c[1]) * max(c[1]))};
                     },
                     Tensors{zeros({}), start});
  };
  EXPECT_EQ(errorOf(jit(chaos, verified())(x)), "no error");
  WrongRule fault;
  EXPECT_THAT(errorOf(jit(chaos, verified())(x)), HasSubstr("this reduce"));
}

TEST(WrongRule, ARandomProgramFindsItAndShrinksToAFewOps) {
  WrongRule fault;
  int seed = 0;
  while (RandomCase(seed).findFault().empty())
    ASSERT_LT(++seed, 400);
  Reproducer found = RandomCase(seed).reproducer(), small = found.shrink();
  EXPECT_TRUE(small.fails());
  EXPECT_THAT(small.text, HasSubstr("weft.reduce"));
  EXPECT_GT(std::ranges::count(found.text, '\n'), 100);
  EXPECT_LT(std::ranges::count(small.text, '\n'), 12) << small.text;
}

} // namespace
} // namespace weft::test
