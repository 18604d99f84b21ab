// Convolutions, pooling and ragged dots: against plain loops, and on meshes
// against the reference interpreter.

#include "Tensors.h"
#include "Traffic.h"

namespace weft::test {
namespace {

/// Small whole numbers, whose sums are exact in any order.
Tensor wholeNumbers(std::mt19937 &random, const Shape &shape) {
  return Tensor::from(
      must(randomTensor(random, {DType::I32, shape}, -2, 3).toVector<float>()),
      shape);
}

/// `fn` of the first two inputs in `dtype`, and its gradients for the third.
Function
withGradients(DType dtype,
              const std::function<Tensor(const Tensor &, const Tensor &)> &fn) {
  return [=](const Tensors &in) {
    auto [y, pullback] = vjp(
        [&](const Tensors &x) {
          return fn(x[0].astype(dtype), x[1].astype(dtype));
        },
        Tensors{in[0], in[1]});
    Tensors gradients = pullback(in[2].astype(y.dtype()));
    return Tensors{y.astype(DType::F32), gradients[0], gradients[1]};
  };
}

/// Sums up the outputs, and both gradients, from each product's three
/// positions.
struct Sums {
  explicit Sums(const Tensors &in)
      : x(valuesOf(in[0])), w(valuesOf(in[1])), d(valuesOf(in[2])), y(d.size()),
        dx(x.size()), dw(w.size()) {}
  void add(int64_t output, int64_t input, int64_t weight) {
    y[output] += x[input] * w[weight];
    dx[input] += d[output] * w[weight];
    dw[weight] += d[output] * x[input];
  }
  void expect(const Tensors &found) const {
    EXPECT_EQ(valuesOf(found[0]), y);
    EXPECT_EQ(valuesOf(found[1]), dx);
    EXPECT_EQ(valuesOf(found[2]), dw);
  }
  std::vector<double> x, w, d, y, dx, dw;
};

struct ConvCase {
  Shape x, kernel;
  int64_t stride = 1, dilation = 1, before = 0, after = 0, groups = 1;
  bool hasKernels = true;

  ConvOptions options() const {
    return {.strides = {stride},
            .pads = {{before, after}},
            .dilations = {dilation},
            .groups = groups,
            .dtype = DType::F32};
  }
  Shape y() const {
    auto along = [&](int d) {
      return (x[d + 1] + before + after - (kernel[d] - 1) * dilation - 1) /
                 stride +
             1;
    };
    return {x[0], along(0), along(1), kernel[3]};
  }

  Sums loops(const Tensors &in) const {
    Sums sums(in);
    Shape out = y();
    for (int64_t o = 0; o < out.elements(); ++o)
      for (int64_t t = 0; t < kernel.elements() / kernel[3]; ++t) {
        int64_t channel = o % out[3], pixel = o / out[3], tap = t / kernel[2];
        int64_t row = pixel / out[2] % out[1] * stride +
                      tap / kernel[1] * dilation - before,
                column = pixel % out[2] * stride + tap % kernel[1] * dilation -
                         before;
        if (row >= 0 && row < x[1] && column >= 0 && column < x[2])
          sums.add(o,
                   ((pixel / out[2] / out[1] * x[1] + row) * x[2] + column) *
                           x[3] +
                       channel / (out[3] / groups) * kernel[2] + t % kernel[2],
                   t * kernel[3] + channel);
      }
    return sums;
  }
};

TEST(Convolution, GivesThePlainLoopsSumsAndGradients) {
  Context withoutBf16({.cpu = {.maxVectorBits = 256}});
  std::mt19937 random(0);
  for (const ConvCase &c : std::vector<ConvCase>{
           {{3, 9, 8, 8}, {3, 3, 8, 40}, 2, 1, 1, 1},
           {{2, 11, 10, 3}, {3, 2, 3, 5}, 1, 2, 2, 1},
           {{1, 8, 8, 16}, {1, 1, 16, 8}, 2},
           {{2, 7, 6, 6}, {2, 3, 2, 9}, 3, 1, 1, 0, 3},
           {{5, 16, 16, 2}, {3, 3, 2, 4}, 1, 1, 1, 1},
           {{2, 5, 5, 20}, {3, 3, 1, 20}, 1, 1, 1, 1, 20, false},
           {{2, 6, 4, 3}, {2, 2, 3, 7}, 2, 1, 0, 0, 1, false},
           {{1, 3, 3, 2}, {2, 2, 2, 2}, 1, 1, 3, 4, 1, false}})
    for (DType dtype : {DType::F32, DType::BF16}) {
      SCOPED_TRACE(toString(c.x) + toString(dtype));
      Tensors inputs = {wholeNumbers(random, c.x),
                        wholeNumbers(random, c.kernel),
                        wholeNumbers(random, c.y())};
      auto step = withGradients(dtype, [&](const Tensor &x, const Tensor &w) {
        return conv(x, w, c.options());
      });
      auto fn = jit(step, onTarget());
      Sums wanted = c.loops(inputs);
      wanted.expect(must(fn(inputs)));
      wanted.expect(must(jit(step, {.context = withoutBf16})(inputs)));
      if (c.hasKernels)
        EXPECT_EQ(
            callsOf(must(fn.compile(inputs)).executable(), "weft.convolution")
                .size(),
            3U);
    }
}

TEST(Convolution, ItsTransposeIsItsInputsGradient) {
  std::mt19937 random(1);
  ConvCase c{{2, 9, 7, 4}, {3, 3, 2, 6}, 2, 1, 1, 1, 2};
  Tensors in = {wholeNumbers(random, c.x), wholeNumbers(random, c.kernel),
                wholeNumbers(random, c.y())};
  EXPECT_EQ(valuesOf(must(
                jit([&] { return convTranspose(in[2], in[1], c.options()); },
                    onTarget())())),
            c.loops(in).dx);
  Tensor line = Tensor::from({1.F, 2.F, 3.F}, {1, 3, 1}),
         taps = Tensor::from({1.F, 10.F, 100.F}, {3, 1, 1});
  EXPECT_TENSOR(conv(line, taps, {.padding = Padding::Same}), "f32[1, 3, 1]",
                210, 321, 32);
  EXPECT_TENSOR(convTranspose(line, taps, {{2}, Padding::Same}), "f32[1, 6, 1]",
                1, 10, 102, 20, 203, 30);
}

TEST(Convolution, SplitsAlongEveryDimensionWithHalos) {
  std::mt19937 random(2);
  ConvCase c{{4, 14, 9, 4}, {3, 3, 4, 6}, 2, 1, 1, 1};
  Tensors inputs = {wholeNumbers(random, c.x), wholeNumbers(random, c.kernel),
                    wholeNumbers(random, c.y())};
  for (const PartitionSpec &spec :
       {PartitionSpec{"y", "x"}, {none, "x", "y"}, {"x", none, none, "y"}}) {
    SCOPED_TRACE(toString(spec));
    auto fn =
        jit(withGradients(DType::F32,
                          [&](const Tensor &x, const Tensor &w) {
                            return constrain(
                                conv(constrain(x, spec), w, c.options()), spec);
                          }),
            onTarget({.mesh = {{"x", 3}, {"y", 2}}, .uneven = Uneven::Pad}));
    c.loops(inputs).expect(must(fn(inputs)));
    Compiled compiled = must(fn.compile(inputs));
    std::vector calls = callsOf(compiled.executable(), "weft.convolution");
    ASSERT_EQ(calls.size(), 3U);
    EXPECT_LT(calls[0].shape.elements(), c.x.elements() / 2);
    if (spec.dims.size() < 4)
      EXPECT_GT(countOf(compiled.executable(), CollectiveKind::Permute), 0);
  }
}

TEST(Convolution, SaysWhatDoesNotFit) {
  auto errorFor = [](const Shape &x, const Shape &kernel,
                     const ConvOptions &options) {
    return errorOf(jit([&] { return conv(ones(x), ones(kernel), options); })());
  };
  EXPECT_THAT(errorFor({1, 5, 3}, {2, 4, 8}, {}),
              HasSubstr("input channels / groups"));
  EXPECT_THAT(errorFor({1, 5, 3}, {6, 3, 8}, {}),
              HasSubstr("a window that spans 6 does not fit"));
  EXPECT_THAT(errorFor({1, 5, 3}, {2, 3, 8}, {{1, 1}}),
              HasSubstr("strides for 1 dimension, but found 2"));
  EXPECT_THAT(errorFor({1, 5, 3}, {2, 3, 8}, {{0}}), HasSubstr("at least 1"));
}

TEST(Pooling, TheFirstLargestGetsTheGradient) {
  Tensor x = Tensor::from({1.F, 5.F, 2.F, 5.F, 3.F, 2.F}, {1, 2, 3, 1});
  PoolOptions same{.padding = Padding::Same};
  EXPECT_TENSOR(maxPool(-x, {2}, same), "f32[1, 1, 2, 1]", -1, -2);
  EXPECT_TENSOR(averagePool(x, {2}, same), "f32[1, 1, 2, 1]", 3.5, 1);
  EXPECT_TENSOR(
      grad([&](const Tensor &v) { return sum(maxPool(v, {2}, same)); })(x),
      "f32[1, 2, 3, 1]", 0, 1, 1, 0, 0, 0);
}

struct RaggedCase {
  int64_t rows, inputs, outputs;
  /// Three for each example.
  std::vector<int32_t> sizes;

  int64_t batch() const { return std::ssize(sizes) / 3; }
  Tensors draw(std::mt19937 &random) const {
    return {wholeNumbers(random, {batch(), rows, inputs}),
            wholeNumbers(random, {3, inputs, outputs}),
            wholeNumbers(random, {batch(), rows, outputs})};
  }
  Tensor operator()(const Tensor &x, const Tensor &w) const {
    return raggedDot(x, w,
                     optimizationBarrier(Tensor::from(sizes, {batch(), 3})),
                     {DType::F32});
  }
  Sums loops(const Tensors &in) const {
    Sums sums(in);
    for (int64_t g = 0, row = 0; g < std::ssize(sizes); ++g) {
      row = g % 3 == 0 ? g / 3 * rows : row;
      for (int64_t end =
               std::min(row + std::max(sizes[g], 0), (g / 3 + 1) * rows);
           row < end; ++row)
        for (int64_t at = 0; at < inputs * outputs; ++at)
          sums.add(row * outputs + at % outputs, row * inputs + at / outputs,
                   g % 3 * inputs * outputs + at);
    }
    return sums;
  }
};

TEST(RaggedDot, GivesThePlainLoopsSumsAndGradients) {
  std::mt19937 random(3);
  for (const RaggedCase &c :
       std::vector<RaggedCase>{{150, 16, 72, {65, 1, 70, 0, 0, 0, 0, 150, 0}},
                               {9, 5, 3, {4, -2, 30}},
                               {700, 8, 4, {0, 690, 3, 1, 699, 0}}})
    for (DType dtype : {DType::F32, DType::BF16}) {
      SCOPED_TRACE(absl::StrCat(c.rows, toString(dtype)));
      Tensors inputs = c.draw(random);
      auto fn = jit(withGradients(dtype, c), onTarget());
      c.loops(inputs).expect(must(fn(inputs)));
      EXPECT_EQ(
          callsOf(must(fn.compile(inputs)).executable(), "weft.ragged_dot")
              .size(),
          3U);
    }
}

TEST(RaggedDot, SplitsAlongRowsGroupsAndColumns) {
  std::mt19937 random(4);
  RaggedCase c{11, 4, 6, {3, 0, 7, 2, 20, 1}};
  Tensors inputs = c.draw(random);
  for (const auto &specs :
       {std::pair<PartitionSpec, PartitionSpec>{{"y", "x"}, {}},
        {{}, {"y", none, "x"}},
        {{"y", none, "x"}, {none, "x"}}})
    c.loops(inputs).expect(must(
        jit(withGradients(DType::F32,
                          [&](const Tensor &x, const Tensor &w) {
                            return c(constrain(x, specs.first),
                                     constrain(w, specs.second));
                          }),
            onTarget({.mesh = {{"x", 3}, {"y", 2}}, .uneven = Uneven::Pad}))(
            inputs)));
}

} // namespace
} // namespace weft::test
