// Imported reductions whose values are known in closed form.

#include "Tensors.h"

#include "absl/strings/substitute.h"

namespace weft::test {
namespace {

/// Runs the program on a tensor of ones.
std::vector<double> resultOf(const std::string &text, const TensorType &type) {
  Tensor argument = must(jit([&] { return ones(type.shape, type.dtype); })());
  NamedTensors results =
      must(runNamed(Context().runtime(), must(compile(text, "test")),
                    {{"arg0", must(argument.toHost())}}));
  return valuesOf(Tensor(results.at("result0")));
}

// Rounded after each term, the sum would stop at 256.
TEST(Reductions, ScatterAddsSixteenBitsInF32) {
  constexpr const char *Text = R"(
    func.func @main(%terms: tensor<512xbf16>) -> tensor<2xbf16> {
      %zeros = stablehlo.constant dense<0.0> : tensor<2xbf16>
      %rows = stablehlo.constant dense<1> : tensor<512x1xi32>
      %sums = "stablehlo.scatter"(%zeros, %rows, %terms) <{
          scatter_dimension_numbers = #stablehlo.scatter<
              inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
              index_vector_dim = 1>}> ({
      ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
        %c = stablehlo.add %a, %b : tensor<bf16>
        stablehlo.return %c : tensor<bf16>
      }) : (tensor<2xbf16>, tensor<512x1xi32>, tensor<512xbf16>) -> tensor<2xbf16>
      return %sums : tensor<2xbf16>
    })";
  EXPECT_THAT(resultOf(Text, {DType::BF16, {512}}), ElementsAre(0, 512));
}

TEST(Reductions, EachWindowTakesItsInitialValueOnce) {
  // Small and large windows are built in different ways.
  for (int length : {2, 32}) {
    std::string text = absl::Substitute(
        R"(
      func.func @main(%x: tensor<$1xf32>) -> tensor<2xf32> {
        %init = stablehlo.constant dense<0.5> : tensor<f32>
        %sums = "stablehlo.reduce_window"(%x, %init) <{
            window_dimensions = array<i64: $0>,
            window_strides = array<i64: $0>}> ({
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.add %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }) : (tensor<$1xf32>, tensor<f32>) -> tensor<2xf32>
        return %sums : tensor<2xf32>
      })",
        length, 2 * length);
    EXPECT_THAT(resultOf(text, {DType::F32, {int64_t(2) * length}}),
                ElementsAre(length + 0.5, length + 0.5));
  }
}

} // namespace
} // namespace weft::test
