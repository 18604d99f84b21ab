// Every derivative against central differences in f64.

#include "Tensors.h"

namespace weft::test {
namespace {

using Scalar = std::function<Tensor(const Tensors &)>;

Tensor nudged(const Tensor &x, size_t index, double amount) {
  std::vector<double> values = valuesOf(x);
  values[index] += amount;
  return Tensor::from(values, x.shape());
}

/// The inputs are uniform in [0.2, 1.2). `fn` may return any shape.
void expectRightGradient(const Scalar &fn, const std::vector<Shape> &shapes,
                         Site site = {}) {
  ::testing::ScopedTrace trace(site.location.file_name(),
                               int(site.location.line()), "");
  std::mt19937 random(site.location.line());
  Tensors inputs;
  inputs.reserve(shapes.size());
  for (const Shape &shape : shapes)
    inputs.push_back(randomTensor(random, {DType::F64, shape}, 0.2, 1.2));
  Scalar weighted = [&](const Tensors &x) {
    Tensor y = fn(x);
    return sum(y * randomNormal(randomKey(1), y.shape(), DType::F64));
  };
  auto value = jit(weighted, {.engine = Engine::Reference});
  Tensors gradients = must(jit(grad(weighted))(inputs));

  constexpr double Step = 1e-6;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<double> slopes;
    for (size_t j = 0; std::cmp_less(j, shapes[i].elements()); ++j) {
      Tensors above = inputs, below = inputs;
      above[i] = nudged(inputs[i], j, Step);
      below[i] = nudged(inputs[i], j, -Step);
      slopes.push_back(
          (valuesOf(must(value(above)))[0] - valuesOf(must(value(below)))[0]) /
          (2 * Step));
    }
    EXPECT_TRUE(isNear(gradients[i], Tensor::from(slopes, shapes[i]), 1e-7, 1))
        << "input " << i;
  }
}

#define EXPECT_GRADIENT(expression, ...)                                       \
  expectRightGradient([&](const Tensors &x) { return expression; },            \
                      {__VA_ARGS__})

TEST(Grad, UnaryFunctions) {
  using Unary = Tensor (*)(const Tensor &, Site);
  for (Unary fn :
       std::initializer_list<Unary>{exp, expm1, log, log1p, sqrt, rsqrt, sin,
                                    cos, tanh, erf, sigmoid, square})
    EXPECT_GRADIENT(fn(x[0], {}), Shape{5});
  for (Unary fn :
       std::initializer_list<Unary>{abs, sign, floor, ceil, round, nn::relu,
                                    nn::silu, nn::gelu, nn::geluTanh})
    EXPECT_GRADIENT(fn(4 * x[0] - 3, {}) * x[0], Shape{9});
  EXPECT_GRADIENT(-x[0], Shape{3});
}

TEST(Grad, BinaryFunctionsThatBroadcast) {
  using Binary = Tensor (*)(const Operand &, const Operand &);
  for (Binary fn : std::initializer_list<Binary>{
           operator+, operator-, operator*, operator/, operator%, pow, maximum,
           minimum})
    EXPECT_GRADIENT(fn(x[0], x[1]), {3, 1}, {2, 1, 4});
  EXPECT_GRADIENT(where(x[0] > 0.7, x[1], x[0] * x[0]), {2, 4}, Shape{4});
  EXPECT_GRADIENT(pow(x[0] - 2, 3), Shape{4});
}

TEST(Grad, Layouts) {
  EXPECT_GRADIENT(transpose(reshape(x[0], {2, 3, 4}), {1, 2, 0}), {6, 4});
  EXPECT_GRADIENT(slice(x[0], 1, 1, 7, 2), {2, 8});
  EXPECT_GRADIENT(pad(x[0], 0, 1, 2, x[1]), {2, 3}, {});
  EXPECT_GRADIENT(concatenate({x[0], x[1], x[0]}, 1), {2, 3}, {2, 1});
  EXPECT_GRADIENT(shardLike(constrain(x[0], {}), x[1]) * x[1], Shape{3},
                  Shape{3});
}

TEST(Grad, Lookups) {
  Tensor ids = Tensor::from({2, 0, 2, 9, -1, 2}, {2, 3});
  EXPECT_GRADIENT(take(x[0], ids), {4, 2});
  EXPECT_GRADIENT(takeAlong(x[0], ids, 1), {2, 4});
  EXPECT_GRADIENT(gather(x[0], {ids, 2 - ids}, {2, 0}), {3, 2, 3});
  for (Combiner combiner : {Combiner::Sum, Combiner::Product, Combiner::Replace,
                            Combiner::Min, Combiner::Max})
    EXPECT_GRADIENT(scatter(x[0], {ids}, {0}, x[1], combiner), {4, 2},
                    {2, 3, 2});
}

TEST(Grad, Reductions) {
  using Reduction = Tensor (*)(const Tensor &, const Along &, KeepDims, Site);
  for (Reduction fn : std::initializer_list<Reduction>{
           sum, product, max, min, mean, variance, logSumExp})
    EXPECT_GRADIENT(fn(x[0], {0, 2}, KeepDims::No, {}), {2, 3, 2});
  EXPECT_GRADIENT(softmax(x[0]) + logSoftmax(x[0], 0), {2, 3});
  EXPECT_GRADIENT(nn::crossEntropy(x[0], Tensor::from({1, -1, 3}, {3})),
                  {3, 4});
}

TEST(Grad, Contractions) {
  EXPECT_GRADIENT(matmul(x[0], x[1]), {2, 2, 3}, {3, 4});
  EXPECT_GRADIENT(einsum("bij,bkj,k->ib", x), {2, 3, 2}, {2, 4, 2}, Shape{4});
  for (bool causal : {false, true})
    EXPECT_GRADIENT(attention(x[0], x[1], x[2], {causal}), {1, 3, 4, 2},
                    {1, 3, 2, 2}, {1, 3, 2, 2});
  EXPECT_GRADIENT(
      attention(x[0], x[1], x[1], {.mask = arange(3) != 1, .bias = x[2]}),
      {1, 2, 2, 2}, {1, 3, 1, 2}, {2, 3});
}

TEST(Grad, Layers) {
  EXPECT_GRADIENT((nn::LayerNorm{x[1], x[2]}(x[0])), {2, 4}, Shape{4},
                  Shape{4});
  EXPECT_GRADIENT(nn::RmsNorm{x[1]}(x[0]), {2, 4}, Shape{4});
  EXPECT_GRADIENT((nn::Linear{x[1], x[2], 2}(x[0])), {2, 2, 3}, {2, 3, 2},
                  Shape{2});
}

TEST(Grad, OfAGradient) {
  auto inner = [](const Tensor &w, const Tensor &v) {
    return sum(tanh(matmul(v, w)) * exp(take(w, arange(2))));
  };
  EXPECT_GRADIENT(grad(inner)(x[0], x[1]), {3, 2}, {2, 3});
}

TEST(Grad, OfAGradientThroughAttentionProductsAndLoops) {
  auto attend = [](const Tensors &x) {
    return sum(square(attention(x[0], x[1], x[1],
                                {.causal = true,
                                 .window = 2,
                                 .segments = floorDivide(arange(3), 2),
                                 .bias = x[2],
                                 .dropout = 0.3,
                                 .key = randomKey(2)})));
  };
  for (int i = 0; i < 3; ++i)
    EXPECT_GRADIENT(grad(attend)(x)[i], {2, 3, 2, 2}, {2, 3, 1, 2}, {3, 3});
  EXPECT_GRADIENT(grad([](const Tensor &v) { return product(v); })(x[0]),
                  {2, 3});
  auto looped = remat([](const Tensor &w, const Tensor &xs) {
    return sum(
        fold([&](const Tensor &h, const Tensor &v) { return sin(h * w + v); },
             w, xs));
  });
  EXPECT_GRADIENT(grad(looped)(x[0], x[1]), Shape{2}, {3, 2});
}

TEST(Grad, ControlFlow) {
  for (bool reverse : {false, true}) {
    auto recur = [&](const Tensors &x) {
      auto [last, all] = scan(
          [&](const Tensors &c, const Tensor &v) {
            Tensor h = tanh(matmul(c[0], x[2]) + v);
            return std::pair(Tensors{h * c[1], c[0], c[2] + 1}, h * x[0]);
          },
          Tensors{x[0], ones({2}, DType::F64), arange(1)}, x[1],
          {.reverse = reverse});
      return all + last[1];
    };
    EXPECT_GRADIENT(recur(x), Shape{2}, {3, 2}, {2, 2});
    EXPECT_GRADIENT(remat(recur, {.keepMatmuls = reverse})(x), Shape{2}, {3, 2},
                    {2, 2});
    EXPECT_GRADIENT(vmap(recur)(x), {2, 2}, {2, 3, 2}, {2, 2, 2});
    EXPECT_GRADIENT(cond(
                        Tensor::scalar(reverse), [&] { return recur(x); },
                        [&] { return exp(x[1]); }),
                    Shape{2}, {3, 2}, {2, 2});
  }
  auto nested = [](const Tensor &c, const Tensor &row) {
    return fold(
        remat([](const Tensor &d, const Tensor &v) { return sin(d * v); }), c,
        row);
  };
  EXPECT_GRADIENT(fold(nested, x[0], x[1]), Shape{2}, {2, 3});
  EXPECT_GRADIENT(optimizationBarrier(x)[1] * x[0], Shape{2}, Shape{2});
}

TEST(Grad, OrderedOps) {
  Tensor at = Tensor::scalar(1);
  EXPECT_GRADIENT(sort(x[0], 0) + cumsum(x[0], 1) + topK(x[0], 1).first,
                  {3, 5});
  EXPECT_GRADIENT(dynamicUpdate(x[0], 1, at + 1,
                                square(dynamicSlice(x[0], 1, at, 2)) * x[1]),
                  {2, 5}, Shape{2});
}

TEST(Grad, ProductAtZerosNeedsNoDivision) {
  auto second = [](const Tensor &v) {
    return take(grad([](const Tensor &u) { return product(u); })(v),
                Tensor::scalar(1));
  };
  EXPECT_TENSOR(grad(second)(Tensor::from({0., 2., 3.}, {3})), "f64[3]", 3, 0,
                0);
  auto slopes = jit(grad([](const Tensor &x) { return sum(product(x, 1)); }));
  EXPECT_THAT(
      valuesOf(must(slopes(Tensor::from({2., 0., 3., 0., 0., 5.}, {2, 3})))),
      ElementsAre(0, 6, 0, 0, 0, 0));
}

TEST(Grad, CastsPassItOnInTheInputsDType) {
  auto slope = jit(grad([](const Tensor &x) {
    return sum(3 * x.astype(DType::F32) + x.astype(DType::I32));
  }));
  Tensor gradient = must(slope(Tensor::from({BFloat16(2.5f)}, {1})));
  EXPECT_EQ(gradient.dtype(), DType::BF16);
  EXPECT_THAT(valuesOf(gradient), ElementsAre(3));
}

TEST(Grad, StopGradientAndCapturedCopiesAreConstants) {
  auto slope = jit([](const Tensor &x) {
    return grad([&](const Tensor &w) { return w * x * stopGradient(w); })(x);
  });
  EXPECT_THAT(valuesOf(must(slope(Tensor::scalar(3.f)))), ElementsAre(9));
}

TEST(Grad, ExtraOutputsComeWithTheValue) {
  auto fn = jit(valueAndGrad(
      [](const Tensors &w) { return std::pair(square(w[0]), w[0] + 1); }));
  auto [value, gradients] =
      must(fn(Tensors{Tensor::scalar(3.f), Tensor::scalar(1.f)}));
  EXPECT_THAT(valuesOf(value.first), ElementsAre(9));
  EXPECT_THAT(valuesOf(value.second), ElementsAre(4));
  EXPECT_THAT(valuesOf(gradients[0]), ElementsAre(6));
  EXPECT_THAT(valuesOf(gradients[1]), ElementsAre(0));
}

} // namespace
} // namespace weft::test
