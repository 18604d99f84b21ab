// The kernels of library ops, against plain loops.

#include "Tensors.h"
#include "Traffic.h"

namespace weft::test {
namespace {

std::vector<double> runningSums(const Tensor &x, bool reverse) {
  std::vector<double> sums = valuesOf(x);
  for (auto row = sums.begin(); row != sums.end(); row += x.shape()[-1]) {
    auto end = row + x.shape()[-1];
    if (reverse)
      std::partial_sum(std::reverse_iterator(end), std::reverse_iterator(row),
                       std::reverse_iterator(end));
    else
      std::partial_sum(row, end, row);
  }
  return sums;
}

/// The sums, and the gradient that takes them in reverse.
Tensors bothWays(const Tensor &x) {
  auto [sums, pullback] = vjp([](const Tensor &v) { return cumsum(v); }, x);
  return {sums, pullback(x)};
}

TEST(PrefixSum, SumsRowsOfAnyLengthBothWays) {
  std::mt19937 random(0);
  for (const Shape &shape :
       {Shape{1}, {3, 2}, {70, 3}, {2, 5, 33}, {2, 4097}, {9000}}) {
    Tensor x = Tensor::from(
        must(
            randomTensor(random, {DType::I32, shape}, -9, 9).toVector<float>()),
        shape);
    auto fn = jit(bothWays, onTarget());
    Tensors sums = must(fn(x));
    EXPECT_EQ(valuesOf(sums[0]), runningSums(x, false)) << shape;
    EXPECT_EQ(valuesOf(sums[1]), runningSums(x, true)) << shape;
    EXPECT_EQ(
        callsOf(must(fn.compile(x)).executable(), "weft.prefix_sum").size(),
        shape[-1] > 2 ? 2U : 0U);
  }
}

TEST(PrefixSum, TakesEveryDtypeAndDimension) {
  std::mt19937 random(0);
  for (DType dtype : {DType::Bool, DType::I8, DType::I32, DType::U64,
                      DType::BF16, DType::F64})
    expectMatchesReference(
        [](const Tensors &x) {
          return Tensors{cumsum(x[0], 0), cumsum(x[0], 1),
                         cumsum(slice(x[0], 1, 0, 0))};
        },
        {randomTensor(random, {dtype, {7, 40}}, 0,
                      dtype == DType::I32 ? 2e9 : 2)},
        dtype == DType::BF16 ? 0x1p-8 : 1e-14);
}

TEST(PrefixSum, ErrorsDoNotGrowWithTheLength) {
  constexpr int64_t Length = 100'000;
  Tensor last =
      must(jit([] { return slice(cumsum(full({Length}, 0.1)), 0, -1, Length); },
               onTarget())());
  EXPECT_NEAR(valuesOf(last)[0], Length * double(0.1F), 0.01);
}

TEST(PrefixSum, AlongASplitDimensionSendsOnlyTheTotals) {
  std::mt19937 random(0);
  for (int64_t length : {24, 22, 5}) {
    Tensor x =
        Tensor::from(must(randomTensor(random, {DType::I32, {3, length}}, -9, 9)
                              .toVector<float>()),
                     {3, length});
    auto fn = jit([](const Tensor &v) { return bothWays(v + 1); },
                  onTarget({.mesh = {{"x", 4}},
                            .shardings = {{"arg0", {none, "x"}}},
                            .uneven = Uneven::Pad}));
    Tensors sums = must(fn(x));
    Tensor terms = must(jit([](const Tensor &v) { return v + 1; })(x));
    EXPECT_EQ(valuesOf(sums[0]), runningSums(terms, false));
    EXPECT_EQ(valuesOf(sums[1]), runningSums(terms, true));
    EXPECT_EQ(must(fn.compile(x)).summary().bytesSent, 2 * 3 * 3 * 4);
  }
}

std::vector<double> largestFirst(const Tensor &x, int64_t count) {
  std::vector<double> values = valuesOf(x), all, order(x.shape()[-1]);
  for (double &value : values)
    value = std::isnan(value) ? INFINITY : value;
  for (size_t row = 0; row < values.size(); row += order.size()) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](double i) {
      return std::pair(-values[row + size_t(i)], i);
    });
    all.insert(all.end(), order.begin(), order.begin() + count);
  }
  return all;
}

TEST(TopK, KeepsTheOrderOfTiesAndPutsNaNFirst) {
  std::mt19937 random(0);
  for (const auto &[dtype, shape, count] : {std::tuple(DType::F32, Shape{1}, 1),
                                            {DType::BF16, {50, 8}, 2},
                                            {DType::I8, {3, 33}, 33},
                                            {DType::F32, {2, 2050}, 5},
                                            {DType::F64, {2, 100}, 70},
                                            {DType::F32, {4, 5}, 0}}) {
    auto make = [dtype = dtype](const Tensor &v) {
      return where(v == 7, NAN, v.astype(DType::F32)).astype(dtype);
    };
    Tensor x =
        must(jit(make)(randomTensor(random, {DType::I32, shape}, -20, 20)));
    auto fn =
        jit([count = count](const Tensor &v) { return topK(v, count).second; },
            onTarget());
    EXPECT_EQ(valuesOf(must(fn(x))), largestFirst(x, count)) << shape;
    if (count < 64)
      EXPECT_TRUE(
          callsOf(must(fn.compile(x)).executable(), "weft.argsort").empty());
  }
}

TEST(TopK, SplitsByRowsAndUnderVmap) {
  std::mt19937 random(0);
  expectMatchesReference(
      [](const Tensors &x) {
        auto [values, indices] =
            vmap([](const Tensor &v) { return topK(v, 3, 0); })(x[0]);
        return Tensors{values, indices};
      },
      {randomTensor(random, {DType::F32, {4, 9, 5}})}, 0,
      {.mesh = {{"x", 2}, {"y", 2}},
       .shardings = {{"arg0.0", {"x", none, "y"}}},
       .uneven = Uneven::Pad});
}

} // namespace
} // namespace weft::test
