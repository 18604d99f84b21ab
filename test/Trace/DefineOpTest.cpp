// What defineOp makes of a definition, and what it refuses.

#include "NormOp.h"
#include "Traffic.h"

namespace weft::test {
namespace {

using Edit = std::function<void(OpDefinition &)>;

std::string errorAfter(const Edit &edit, const JitOptions &options = {}) {
  OpDefinition definition = normDefinition();
  edit(definition);
  CustomOp op = defineOp(definition);
  std::string error =
      errorOf(jit([&](const Tensors &x) { return op(x)[0] + 1; }, options)
                  .compile(normInputs({2, 3, 4})));
  EXPECT_THAT(error, HasSubstr("DefineOpTest.cpp"));
  return error;
}

TEST(DefineOp, RefusesARuleThatDoesNotFit) {
  for (auto [rule, cause] :
       {std::pair("b s d, d", "expected a rule such as"),
        {"b s d, d -> b (s d), d", "but found '(s'"},
        {"b ... d, d -> b s d, d", "a leading '...'"},
        {"b b d, d -> b s d, d", "the dimension 'b' twice"},
        {"#0 s d, d -> #0 s d, #0", "only vmap"},
        {"rows s d, d -> rows s d, d", "'rows' stands for '...'"},
        {"b s d -> b s d, d", "has 1 input, but there are 2"},
        {"b s d, d -> b s d", "has 1 output, but there are 2"},
        {"b d, d -> b d, d",
         "gives input 0 the dimensions \"b d\", but it has shape [2, 3, 4]"},
        {"b s d, s -> b s d, d", "'s' is [3] in input 0, but [4] in input 1"},
        {"b s d, d -> s b d, d", "'s' is [3] in input 0, but [2] in output 0"}})
    EXPECT_THAT(errorAfter([rule = rule](OpDefinition &op) { op.rule = rule; }),
                HasSubstr(cause));
}

TEST(DefineOp, RefusesAnIncompleteDefinition) {
  for (const auto &[edit, cause] : std::vector<std::pair<Edit, const char *>>{
           {[](auto &op) { op.name = "weft.top_k"; },
            "a name that a C function can have"},
           {[](auto &op) { op.reference = nullptr; }, "needs a reference"},
           {[](auto &op) {
              op.reference = [](const Tensors &) { return Tensors(); };
            },
            "returns no tensor"},
           {[](auto &op) { op.tolerance = NAN; }, "a tolerance of at least 0"},
           {[](auto &op) { op.cuda.source.clear(); }, "its source is empty"},
           {[](auto &op) { op.cuda.blocks.clear(); }, "how many blocks run"},
           {[](auto &op) { op.cuda.blocks = "b t/4"; }, "but found 't/4'"},
           {[](auto &op) { op.cuda.blocks = "d/0"; }, "but found 'd/0'"},
           {[](auto &op) { op.cuda.threads = 2048; }, "1 to 1024 threads"},
           {[](auto &op) {
              op.backward = [](auto &&...) { return Tensors(1); };
            },
            "to return 2 gradients, but found 1"},
           {[](auto &op) {
              op.backward = [](const Tensors &in, auto &&...) {
                return Tensors{in[0], in[0]};
              };
            },
            "norm_rows: expected `backward` to give input 1 a gradient of "
            "f32[4]"},
           {[](auto &op) {
              op.reference = [](const Tensors &in) {
                return plainNorm({constrain(in[0], {"x"}), in[1]});
              };
            },
            "the reference of 'norm_rows' cannot hold this constraint"}})
    EXPECT_THAT(errorAfter(edit, {.mesh = {{"x", 2}}}), HasSubstr(cause));
}

TEST(DefineOp, AReferenceMayUseConstantsButNoOtherTensor) {
  Tensor table = Tensor::from({1.F, 2.F, 3.F}, {3});
  auto times = [](const Tensor &x, const Tensor &factor) {
    return defineOp({.name = "times",
                     .rule = "n -> n",
                     .reference = [&](const Tensors &in) {
                       return Tensors{in[0] * factor};
                     }})({x})[0];
  };
  EXPECT_TENSOR(times(arange(3, DType::F32), table), "f32[3]", 0, 2, 6);
  EXPECT_THAT(errorOf(jit([&](const Tensor &x) { return times(x, x); })(table)),
              HasSubstr("uses a tensor that is not among its inputs"));
}

TEST(DefineOp, TwoHostFunctionsCannotShareAName) {
  auto fn = [](const Tensors &x) {
    return defineOp(normDefinition())({defineOp(normDefinition())(x)[0], x[1]});
  };
  EXPECT_THAT(errorOf(jit(fn)(normInputs({2, 3, 4}))),
              HasSubstr("call defineOp once"));
}

TEST(DefineOp, ItsOwnGradientCountsAndMayUseTheOp) {
  std::optional<CustomOp> twice;
  twice = defineOp(
      {.name = "twice",
       .rule = "..., ... -> ...",
       .reference =
           [](const Tensors &in) { return Tensors{2 * round(in[0]) + in[1]}; },
       .backward =
           [&](const Tensors &, const Tensors &out, const Tensors &d) {
             return Tensors{(*twice)({d[0], out[0]})[0], Tensor()};
           }});
  auto loss = [&](const Tensor &x) { return sum(3 * (*twice)({x, x})[0]); };
  EXPECT_TENSOR(grad(loss)(arange(3, DType::F32)), "f32[3]", 6, 9, 12);
}

TEST(DefineOp, ASecondDerivativeThroughAnOutputUsesItsOwnGradient) {
  CustomOp op = defineOp(
      {.name = "grows",
       .rule = "... -> ...",
       .reference =
           [](const Tensors &in) { return Tensors{exp(stopGradient(in[0]))}; },
       .backward = [](const Tensors &, const Tensors &out,
                      const Tensors &d) { return Tensors{d[0] * out[0]}; }});
  auto slope = [&](const Tensor &x) {
    return grad([&](const Tensor &v) { return op({v})[0]; })(x);
  };
  EXPECT_TENSOR(grad(slope)(ones({})), "f32[]", std::exp(1.0));
}

/// Each rule says that "a" could be split, and no reference allows it.
TEST(DefineOp, AWrongRuleCostsOnlyTime) {
  using Reference = std::function<Tensor(const Tensor &)>;
  std::mt19937 random(0);
  for (const auto &[rule, reference] :
       std::vector<std::pair<const char *, Reference>>{
           {"a b -> a b", [](const Tensor &x) { return transpose(x, {1, 0}); }},
           {"a b -> a b", [](const Tensor &x) { return x - mean(x, 0); }},
           {"a b -> a b",
            [](const Tensor &x) { return cumsum(flip(x, 0), 0); }},
           {"a b -> a b",
            [](const Tensor &x) { return x + expandDims(arange(4), 1); }},
           {"a b -> a b", [](const Tensor &x) { return matmul(x, x); }},
           {"a b -> b", [](const Tensor &x) { return max(x, 0); }},
           {"a b -> b", [](const Tensor &x) { return sum(x, 0) + 1; }},
           {"a b -> b", [](const Tensor &x) { return square(sum(x, 0)); }},
           {"a b -> b",
            [](const Tensor &x) { return sum(x, 0).astype(DType::BF16); }},
           {"a b -> b",
            [](const Tensor &x) {
              return sum(bitcast(x, DType::U32), 0).astype(DType::F32);
            }},
           {"a b -> b", [](const Tensor &) { return ones({4}); }}}) {
    CustomOp op = defineOp({.name = "mixing",
                            .rule = rule,
                            .reference = [fn = reference](const Tensors &in) {
                              return Tensors{fn(in[0])};
                            }});
    expectMatchesReference(
        op, {randomTensor(random, {DType::F32, {4, 4}})}, 1e-6,
        {.mesh = {{"x", 2}}, .shardings = {{"arg0.0", {"x"}}}});
  }
}

TEST(DefineOp, WarnsOfRowsThatDependOnEachOther) {
  EXPECT_THAT(errorAfter(
                  [](OpDefinition &op) {
                    op = {.name = "centre",
                          .rule = "... d, d -> ... d",
                          .reference = [](const Tensors &in) {
                            return Tensors{in[0] - mean(in[0], 0)};
                          }};
                  },
                  {.warnings = Warnings::AreErrors}),
              HasSubstr("'centre' cannot be split along '...'"));
}

TEST(DefineOp, APlanCountsItsProducts) {
  CustomOp op = defineOp(
      {.name = "product",
       .rule = "m k, k n -> m n",
       .reference =
           [](const Tensors &in) { return Tensors{matmul(in[0], in[1])}; },
       .cuda = {.source = "unused in a plan", .blocks = "m/64 n/64"}});
  Tensors x = {Tensor::abstract({DType::F32, {512, 256}}),
               Tensor::abstract({DType::F32, {256, 128}})};
  Plan plan =
      must(jit([&](const Tensors &in) { return op(in); },
               {.mesh = {{"x", 2}},
                .shardings = {{"arg0.1", {"x"}}, {"arg0.0", {none, "x"}}}})
               .plan(must(Topology::find("h100-2")), x));
  EXPECT_THAT(callsOf(*plan.executable, "product"),
              ElementsAre(TensorType{DType::F32, {512, 128}}));
  ASSERT_TRUE(plan.prediction);
  EXPECT_EQ(plan.prediction.value_or(Prediction()).flops, 2 * 512 * 128 * 128);
}

} // namespace
} // namespace weft::test
