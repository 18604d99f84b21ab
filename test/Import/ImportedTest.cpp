// A function from JAX, inside a trace and as a whole step.

#include "Tensors.h"

namespace weft::test {
namespace {

/// (w, x) -> (w - gradient / 4, loss), where loss = mean((w x - 3 x)^2).
ImportedFunction descent() {
  return must(ImportedFunction::parse(
      must(readFile("test/Import/descent.stablehlo")), "descent"));
}

const Tensor batch = Tensor::from<float>({1, 2, -1, 0}, {4});
Tensor scalar(float value) { return Tensor::from<float>({value}, {}); }

TEST(Imported, KeepsPathsAndDonation) {
  ImportedFunction function = descent();
  EXPECT_EQ(function.results[1].path, "result.1");
  JittedImport step = jit(function);
  Tensors arguments = {scalar(1), batch};
  Tensors results = must(step(absl::MakeSpan(arguments)));
  EXPECT_THAT(valuesOf(results[0]), ElementsAre(2.5));
  EXPECT_THAT(errorOf(arguments[0].toHost()), HasSubstr("donated"));
  EXPECT_THAT(valuesOf(arguments[1]), ElementsAre(1, 2, -1, 0));
}

TEST(Imported, TakesMeshesMicrobatchesAndVerify) {
  JittedImport step = jit(descent(), {.mesh = {{"data", 2}},
                                      .batch = {{"arg1"}, {"data"}, 2},
                                      .verify = true});
  Tensors arguments = {scalar(1), batch};
  EXPECT_THAT(valuesOf(must(step(absl::MakeSpan(arguments)))[1]),
              ElementsAre(6));
  EXPECT_TRUE(must(step.plan(must(Topology::find("h100-2")))).prediction);
}

TEST(Imported, AGradientThroughItWarnsUnlessItIsKnownToBePlain) {
  for (bool isPlain : {false, true}) {
    ImportedFunction function = descent();
    function.hasPlainDerivative = isPlain;
    std::vector<std::string> warnings;
    Context context({.sink = [&](const Diagnostic &warning) {
      warnings.push_back(toString(warning));
    }});
    auto loss = [&](const Tensor &w, const Tensor &x) {
      return function({w, x})[1];
    };
    Tensor slope =
        must(jit(grad(loss), {.context = context})(scalar(1), batch));
    EXPECT_THAT(valuesOf(slope), ElementsAre(-6));
    EXPECT_EQ(absl::StrJoin(warnings, "").find("stop_gradient") ==
                  std::string::npos,
              isPlain);
  }
}

TEST(Imported, RefusesOtherArguments) {
  Tensors arguments = {batch, batch};
  EXPECT_THAT(errorOf(jit(descent())(absl::MakeSpan(arguments))),
              HasSubstr("expected 'arg0' to be f32[], but found f32[4]"));
  EXPECT_TRUE(arguments[0].ok());
  auto tooFew = [function = descent()](const Tensor &x) {
    return function({x});
  };
  EXPECT_THAT(errorOf(jit(tooFew)(batch)), HasSubstr("expected 2 arguments"));
}

} // namespace
} // namespace weft::test
