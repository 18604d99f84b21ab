// f32 matmuls with TF32, against the interpreter on operands that are rounded.

#include "Simulated.h"

namespace weft::test {
namespace {

using GpuTf32 = WithoutConflicts;

JitOptions withTf32(MatmulChoice matmul = MatmulChoice::Weft) {
  return {.precision = {.allowTf32 = true}, .context = gpus(matmul)};
}

/// Keeps 11 significant bits. A tie goes away from zero.
Tensor rounded(const Tensor &x) {
  std::vector values = must(x.toVector<float>());
  for (float &value : values) {
    int exponent = 0;
    float fraction = std::frexp(value, &exponent);
    value = std::ldexp(std::round(fraction * 2048), exponent - 11);
  }
  return Tensor::from(values, x.shape());
}

/// `fn` gets the operands of its matmul, and then the same two again, which are
/// not rounded. Returns its steps.
std::string check(const Function &fn, const Shape &lhs, const Shape &rhs,
                  const JitOptions &options = withTf32(),
                  Engine oracle = Engine::Reference) {
  static std::mt19937 random(1);
  Tensor a = randomTensor(random, {DType::F32, lhs}),
         b = randomTensor(random, {DType::F32, rhs});
  auto compiled =
      jit([&](const Tensor &x, const Tensor &y) { return fn({x, y, x, y}); },
          options);
  Tensors actual = must(compiled(a, b)),
          expected = must(jit(fn, {.engine = oracle})(
              Tensors{rounded(a), rounded(b), a, b}));
  // Operands that were cut short, or not rounded, would be 1e-4 off.
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(isNear(actual[i], expected[i], 4e-6)) << "result " << i;
  return stepsOf(must(compiled.compile(a, b)).executable());
}

Function product(const char *signature) {
  return [=](const Tensors &x) {
    return Tensors{einsum(signature, {x[0], x[1]})};
  };
}

TEST_F(GpuTf32, EveryTransposeWithRaggedEdges) {
  EXPECT_THAT(check(product("mk,kn->mn"), {68, 100}, {100, 36}),
              HasSubstr("(tf32 64x64)"));
  EXPECT_THAT(check(product("km,nk->mn"), {44, 36}, {68, 44}),
              HasSubstr("(tf32 64x64)"));
  EXPECT_GT(simulation().counts.mmas, 0);
  EXPECT_EQ(simulation().counts.wideAccesses, simulation().counts.accesses);
  EXPECT_THAT(check(product("bkm,bkn->bmn"), {2, 37, 9}, {2, 37, 67}),
              HasSubstr("unaligned"));
  EXPECT_THAT(check(product("mk,nk->mn"), {9, 1101}, {5, 1101}),
              HasSubstr("unaligned, k in 2 parts"));
}

TEST_F(GpuTf32, LargeTiles) {
  EXPECT_THAT(check(product("mk,kn->mn"), {1160, 12}, {12, 1284}, withTf32(),
                    Engine::Compiled),
              HasSubstr("(tf32 128x128)"));
}

TEST_F(GpuTf32, EpiloguesAndDepthSumsAreNotRounded) {
  Function gated = [](const Tensors &x) {
    Tensor h = matmul(x[0], x[1]);
    return Tensors{tanh(slice(h, 1, 0, 48)) * slice(h, 1, 48, 96)};
  };
  Function gradients = [](const Tensors &x) {
    return Tensors{einsum("km,kn->mn", {x[0], x[1]}), sum(x[3], 0)};
  };
  for (MatmulChoice matmul : {MatmulChoice::Weft, MatmulChoice::CublasLt}) {
    EXPECT_THAT(check(gated, {20, 40}, {40, 96}, withTf32(matmul)),
                HasSubstr(", then"));
    check(gradients, {40, 20}, {40, 72}, withTf32(matmul));
  }
}

TEST_F(GpuTf32, VerifyAllowsForTheRounding) {
  JitOptions options = withTf32();
  options.mesh = {{"x", 2}};
  options.shardings = {{"arg0", {none, "x"}}};
  options.verify = true;
  check(product("mk,kn->mn"), {16, 4}, {4, 16}, options);
}

TEST(Tf32, ACpuRefusesIt) {
  EXPECT_THAT(errorOf(jit([](const Tensor &x) { return matmul(x, x); },
                          {.precision = {.allowTf32 = true}})(
                  Tensor::from(std::vector<float>(4), {2, 2}))),
              HasSubstr("asks for TF32, but is being compiled for CPUs"));
}

} // namespace
} // namespace weft::test
