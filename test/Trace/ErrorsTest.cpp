// Each misuse gets one short error, at the line that made it.

#include "Tensors.h"

namespace weft::test {
namespace {

void expectError(const std::function<Tensor()> &fn, const std::string &text,
                 const JitOptions &options = {}, Site site = {}) {
  std::string error = errorOf(jit(fn, options)());
  EXPECT_THAT(error,
              AllOf(HasSubstr(text), ::testing::ContainsRegex(
                                         "^[^ ]*ErrorsTest.cpp:[0-9:]+ error")))
      << "line " << site.location.line();
  EXPECT_EQ(error.find("error:"), error.rfind("error:")) << error;
  EXPECT_LT(error.size(), 600U);
}

#define EXPECT_ERROR(expression, ...)                                          \
  expectError([&] { return exp(expression) + 1; }, __VA_ARGS__)

Tensor grid() { return ones({2, 3}); }

TEST(Errors, Shapes) {
  EXPECT_ERROR(grid() + ones({2}), "+: cannot broadcast f32[2, 3] with f32[2]: "
                                   "dimension -1 is 3 in one and 2");
  EXPECT_ERROR(reshape(grid(), {4, -1}),
               "cannot fit the 6 elements of f32[2, 3] into [4, -1]");
  EXPECT_ERROR(reshape(grid(), {-1, -1}), "negative size");
  EXPECT_ERROR(zeros({1 << 30, 1 << 30}), "past the limit");
  EXPECT_ERROR(sum(grid(), 2), "dimension 2 is out of range for rank 2");
  EXPECT_ERROR(softmax(grid(), -3), "dimension -3 is out of range");
  EXPECT_ERROR(transpose(grid(), {1, -1}), "given twice");
  EXPECT_ERROR(slice(grid(), 1, 2, 4), "[2, 4) is not within dimension 1");
  EXPECT_ERROR(pad(grid(), 0, -1, 0), "cannot add -1");
  EXPECT_ERROR(squeeze(grid(), 0), "to have size 1");
  EXPECT_ERROR(broadcastTo(grid(), {3}), "cannot broadcast f32[2, 3] to [3]");
  EXPECT_ERROR(split(grid(), 2, 1)[1], "into 2 equal parts");
  EXPECT_ERROR(concatenate({grid(), ones({3, 2})}, 0),
               "may differ only in dimension 0");
  EXPECT_ERROR(stack({}), "at least one tensor");
  EXPECT_ERROR(argmax(ones({0})), "is empty");
  EXPECT_ERROR(matmul(grid(), grid()), "cannot pair a dimension of size 3");
  EXPECT_ERROR(einsum("ij,jk", {grid(), grid()}),
               "expected a signature such as");
  EXPECT_ERROR(einsum("ii->i", {grid()}),
               "a different letter for each dimension");
  EXPECT_ERROR(einsum("ij->k", {grid()}), "distinct letters of the operands");
  EXPECT_ERROR(attention(grid(), grid(), grid()),
               "[batch, queries, heads, size]");
  EXPECT_ERROR(takeAlong(grid(), arange(2), 1),
               "to differ only in dimension 1");
  EXPECT_ERROR(Tensor::from({1.f}, {2}), "takes 2 values, but found 1");
  EXPECT_ERROR(grid().named({"one"}), "a name for each dimension");
}

TEST(Errors, DTypes) {
  EXPECT_ERROR(grid() & 1, "expected integers or bools, but found f32");
  EXPECT_ERROR(where(grid(), 1, 2), "expected a condition of bools");
  EXPECT_ERROR(ones({}, DType::U8) + 256, "u8 cannot hold 256");
  EXPECT_ERROR(randomKey(0) + arange(2), "no integer dtype holds both");
  EXPECT_ERROR(take(grid(), grid()), "expected integer indices");
  EXPECT_ERROR(scatter(arange(3), {arange(1)}, {0}, ones({})),
               "cannot write f32 updates into i32[3]");
  EXPECT_ERROR(randomNormal(arange(2), {2}), "expected a key");
  EXPECT_ERROR(randomUniform(randomKey(0), {2}, DType::I32),
               "expected a float dtype");
}

TEST(Errors, Gradients) {
  auto twice = [](const Tensor &x) { return x * 2; };
  EXPECT_ERROR(grad(twice)(grid()),
               "return a float scalar first, but found f32[2, 3]");
  EXPECT_ERROR(grad(twice)(arange(1)), "cannot differentiate by i32[1]");
  EXPECT_ERROR(vjp(twice, grid()).second(ones({2})),
               "expected the cotangent f32[2]");
}

TEST(Errors, LayersPointAtTheirCaller) {
  EXPECT_ERROR(nn::Linear::create(randomKey(0), 4, 2)(grid()),
               "Linear: expected floats whose shape ends in [4]");
  EXPECT_ERROR(nn::LayerNorm::create(1)(grid()),
               "LayerNorm: expected floats whose shape ends in [1]");
  EXPECT_ERROR(nn::crossEntropy(grid(), arange(3)),
               "found f32[2, 3] and i32[3]");
  EXPECT_ERROR(nn::dropout(randomKey(0), grid(), 1), "a rate in [0, 1)");
  EXPECT_ERROR(nn::Linear()(grid()), "this tensor is empty");
  EXPECT_ERROR(Sgd({.momentum = 0.5}).apply(Sgd({}).init(grid()), grid()).step,
               "the state has no 'velocity'");
  EXPECT_ERROR(Adam({.beta2 = 1.5}).init(grid()).step, "betas to be in [0, 1)");
  EXPECT_ERROR(clipByGlobalNorm(grid(), -1).first, "the limit is negative");
  EXPECT_ERROR(treeSelect(grid(), "typo"), "matches no tensor");
  EXPECT_ERROR(
      nn::Linear::create(randomKey(0), 2, 2, {.initializer = {}}).weight,
      "expected an initializer");
  using Nested = std::map<std::string, std::map<std::string, Tensor>>;
  EXPECT_ERROR(
      (Sgd({})
           .init(Nested{{"a.b", {{"c", grid()}}}, {"a", {{"b.c", grid()}}}})
           .step),
      "two tensors have the path");
}

TEST(Errors, Shardings) {
  Mesh mesh = {{"x", 2}};
  EXPECT_ERROR(constrain(grid(), {"y"}), "uses axis 'y', but the mesh is x=2",
               {.mesh = mesh});
  EXPECT_ERROR(constrain(grid(), {none, "x"}),
               "cannot split a dimension of size 3 over x=2", {.mesh = mesh});
  EXPECT_ERROR(grid(), "'result', f32[2, 3], uses axis 'x' twice",
               {.mesh = mesh, .shardings = {{"*", {"x", "x"}}}});
  EXPECT_ERROR(grid(), "has 3 entries",
               {.mesh = mesh, .shardings = {{"result", {none, none, "x"}}}});
  EXPECT_ERROR(grid(), "the nearest path is 'result'",
               {.mesh = mesh, .shardings = {{"reslut", {"x"}}}});
  EXPECT_ERROR(grid(), "the batch names 'x', which is not an argument",
               {.batch = {{"x"}}});
  EXPECT_ERROR(grid(), "needs at least one device", {.mesh = {{"x", 0}}});
  EXPECT_ERROR(grid(), "a name for each of the 0 arguments", {.names = {"x"}});
  EXPECT_THAT(errorOf(place(Tensor::from({1, 2, 3}, {3}), mesh, {"x"})),
              HasSubstr("cannot split dimension 0"));
}

TEST(Errors, IndependentOnesComeTogetherWithTheirLinesAndScopes) {
  int line = __LINE__;
  std::string error = errorOf(jit([] {
    Tensor first = grid() * ones({4});
    NameScope outer("block"), inner("mlp");
    return first + reshape(grid(), {5});
  })());
  EXPECT_THAT(error, AllOf(HasSubstr(absl::StrCat(":", line + 2, ":")),
                           HasSubstr(absl::StrCat(":", line + 4, ":")),
                           HasSubstr("note: in block/mlp")));
}

TEST(Errors, TensorsUsedInTheWrongPlace) {
  Tensor escaped, one = Tensor::scalar(1.f);
  EXPECT_THAT(errorOf((one + one).item<float>()),
              HasSubstr("+ was called outside jit"));
  must(jit([&] { return escaped = grid(); })());
  EXPECT_THAT(errorOf(escaped.toHost()),
              HasSubstr("was traced, and has no data"));
  EXPECT_ERROR(escaped, "belongs to another trace");
  EXPECT_THAT(errorOf(jit([](const Tensor &x) { return x; })(abstractOf(one))),
              HasSubstr("it is passed as 'arg0'"));
  EXPECT_THAT(errorOf(Tensor::from({1, 2}, {2}).item<int>()),
              HasSubstr("one element, but found i32[2]"));
}

} // namespace
} // namespace weft::test
