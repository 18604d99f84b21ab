// The ops' values, as NumPy, PyTorch and JAX give them.

#include "Tensors.h"

namespace weft::test {
namespace {

Tensor grid() { return reshape(arange(6), {2, 3}); }

Tensor floats() { return Tensor::from({-2., -.5, 1., 3., .25, 0.}, {2, 3}); }

TEST(Ops, Arithmetic) {
  EXPECT_TENSOR(grid() * 2 - arange(3), "i32[2, 3]", 0, 1, 2, 6, 7, 8);
  EXPECT_TENSOR(arange(3) / 2, "f32[3]", 0, 0.5, 1);
  EXPECT_TENSOR((arange(4) - 2) % 3, "i32[4]", 1, 2, 0, 1);
  EXPECT_TENSOR(floorDivide(arange(4) - 2, -2), "i32[4]", 1, 0, 0, -1);
  EXPECT_TENSOR(floorDivide(floats(), 0.75), "f64[2, 3]", -3, -1, 1, 4, 0, 0);
  EXPECT_TENSOR(pow(arange(3) - 3, 3), "i32[3]", -27, -8, -1);
  EXPECT_TENSOR(pow(2, arange(3) - 1.0), "f32[3]", 0.5, 1, 2);
  EXPECT_TENSOR(clamp(floats(), -1, 1), "f64[2, 3]", -1, -.5, 1, 1, .25, 0);
  EXPECT_TENSOR(round(arange(4) + 0.5), "f32[4]", 0, 2, 2, 4);
  EXPECT_TENSOR(where(!((grid() > 1) & (grid() != 4)), -1, grid()), "i32[2, 3]",
                -1, -1, 2, 3, -1, 5);
  EXPECT_TENSOR(bitcast(ones({}), DType::U32), "u32[]", 0x3f800000);
  EXPECT_TENSOR(isFinite(1 / (arange(2) * 1.0)), "bool[2]", 0, 1);
}

TEST(Ops, DTypesPromoteAsInJax) {
  using enum DType;
  for (auto [a, b, expected] :
       std::vector<std::array<DType, 3>>{{Bool, I8, I8},
                                         {U8, I8, I16},
                                         {U32, I16, I64},
                                         {U16, I64, I64},
                                         {U8, U32, U32},
                                         {I64, BF16, BF16},
                                         {F16, BF16, F32},
                                         {BF16, F32, F32},
                                         {F32, F64, F64}}) {
    auto add = [](const Tensor &x, const Tensor &y) { return x + y; };
    EXPECT_EQ(must(evalShape(add, Tensor::abstract({a}), Tensor::abstract({b})))
                  .dtype(),
              expected);
    EXPECT_EQ(must(evalShape(add, Tensor::abstract({b}), Tensor::abstract({a})))
                  .dtype(),
              expected);
  }
  EXPECT_TENSOR(ones({}, BF16) * 0.5, "bf16[]", 0.5);
  EXPECT_TENSOR(ones({}, U8) + 255, "u8[]", 0);
  EXPECT_TENSOR(full({}, (int64_t(1) << 60) + 1, I64) % 2, "i64[]", 1);
}

TEST(Ops, Layouts) {
  EXPECT_TENSOR(transpose(grid(), {1, 0}), "i32[3, 2]", 0, 3, 1, 4, 2, 5);
  EXPECT_TENSOR(reshape(grid(), {-1, 1, 2}), "i32[3, 1, 2]", 0, 1, 2, 3, 4, 5);
  EXPECT_TENSOR(slice(arange(9), 0, -8, -1, 3), "i32[3]", 1, 4, 7);
  EXPECT_TENSOR(pad(arange(2), 0, 1, 2, 9), "i32[5]", 9, 0, 1, 9, 9);
  EXPECT_TENSOR(concatenate({grid(), ones({2, 1})}, -1), "f32[2, 4]", 0, 1, 2,
                1, 3, 4, 5, 1);
  EXPECT_TENSOR(stack({arange(2), arange(2) + 5}, 1), "i32[2, 2]", 0, 5, 1, 6);
  EXPECT_TENSOR(squeeze(split(grid(), 3, 1)[1], 1), "i32[2]", 1, 4);
  EXPECT_TENSOR(flip(grid(), 1), "i32[2, 3]", 2, 1, 0, 5, 4, 3);
  EXPECT_TENSOR(oneHot(arange(3) - 1, 2), "f32[3, 2]", 0, 0, 1, 0, 0, 1);
}

TEST(Ops, Indexing) {
  Tensor ids = Tensor::from({2, 0, 7, 2}, {4}),
         rows = Tensor::from({1, 0, 0, 1}, {4});
  EXPECT_TENSOR(take(grid(), ids, 1), "i32[2, 4]", 2, 0, 0, 2, 5, 3, 0, 5);
  EXPECT_TENSOR(gather(grid(), {rows, ids}, {0, 1}), "i32[4]", 5, 0, 0, 5);
  EXPECT_TENSOR(takeAlong(grid(), Tensor::from({1, 0, 1}, {1, 3}), 0),
                "i32[1, 3]", 3, 1, 5);
  EXPECT_TENSOR(scatter(arange(3), {ids}, {0}, arange(4) + 10), "i32[3]", 11, 1,
                13);
  EXPECT_TENSOR(scatter(arange(3), {ids}, {0}, arange(4) + 10, Combiner::Sum),
                "i32[3]", 11, 1, 25);
}

TEST(Ops, Reductions) {
  EXPECT_TENSOR(sum(grid(), 0, KeepDims::Yes), "i32[1, 3]", 3, 5, 7);
  EXPECT_TENSOR(sum(grid() > 1), "i32[]", 4);
  EXPECT_TENSOR(product(grid() + 1, -1), "i32[2]", 6, 120);
  EXPECT_TENSOR(mean(grid(), {1, 0}), "f32[]", 2.5);
  EXPECT_TENSOR(stack({any(grid(), 0), all(grid(), 0)}), "bool[2, 3]", 1, 1, 1,
                0, 1, 1);
  EXPECT_TENSOR(argmax(grid() % 2), "i32[2]", 1, 0);
  EXPECT_TENSOR(argmin(sqrt(-floats())), "i32[2]", 2, 0);
  EXPECT_TENSOR(variance(floats(), 1), "f64[2]", 1.5, 1.8472222);
  EXPECT_TENSOR(logSumExp(floats() + 1000, 0) - 1000, "f64[3]", 3.0067153,
                0.63687101, 1.3132617);
  EXPECT_TENSOR(softmax(floats()), "f64[2, 3]", 0.039112573, 0.17529039,
                0.78559703, 0.89789584, 0.057400561, 0.044703601);
  EXPECT_TENSOR(exp(logSoftmax(log(arange(3)))), "f32[3]", 0, 1. / 3, 2. / 3);
}

TEST(Ops, Contractions) {
  EXPECT_TENSOR(matmul(grid(), swapDims(grid(), 0, 1)), "i32[2, 2]", 5, 14, 14,
                50);
  EXPECT_TENSOR(matmul(full({300}, 100, DType::I8), full({300}, 100, DType::I8),
                       DType::I32),
                "i32[]", 3000000);
  EXPECT_TENSOR(matmul(arange(2), grid()), "i32[3]", 3, 4, 5);
  EXPECT_TENSOR(matmul(reshape(grid(), {2, 1, 3}), ones({1, 3, 1})),
                "f32[2, 1, 1]", 3, 12);
  EXPECT_TENSOR(einsum("ij->j", {grid()}), "i32[3]", 3, 5, 7);
  EXPECT_TENSOR(
      einsum("...j, j, k -> k...", {grid(), arange(3), arange(2) + 1}),
      "i32[2, 2]", 5, 14, 10, 28);
}

TEST(Ops, Attention) {
  auto attend = [](const AttentionOptions &options) {
    Tensor q = reshape(floats(), {1, 2, 1, 3});
    return attention(q, q * Tensor::from({1., 2., -1.}, {3}), q + arange(3) / 2,
                     options);
  };
  const char *type = "f64[1, 2, 1, 3]";
  EXPECT_TENSOR(attend({}), type, -1.9821064, 0.0026840395, 1.9964213,
                2.9993021, 0.74989532, 1.0001396);
  EXPECT_TENSOR(attend({.causal = true}), type, -2, 0, 2, 2.9993021, 0.74989532,
                1.0001396);
  EXPECT_TENSOR(attend({.causal = true, .bias = ones({})}), type, -2, 0, 2,
                2.9993021, 0.74989532, 1.0001396);
  EXPECT_TENSOR(attend({.causal = true, .mask = arange(2) == 1}), type, 0, 0, 0,
                3, 0.75, 1);
}

TEST(Ops, EachAttentionMaskHidesWhatItSays) {
  // With equal scores, a query gets the mean position of the keys that it sees.
  auto seen = [](const AttentionOptions &options) {
    Tensor q = zeros({1, 4, 1, 1});
    return reshape(attention(q, q, q + reshape(arange(4), {4, 1, 1}), options),
                   {4});
  };
  EXPECT_TENSOR(seen({.window = 2}), "f32[4]", 0.5, 1, 2, 2.5);
  EXPECT_TENSOR(seen({.causal = true, .window = 2}), "f32[4]", 0, 0.5, 1.5,
                2.5);
  EXPECT_TENSOR(seen({.keyMask = arange(4) < 3}), "f32[4]", 1, 1, 1, 1);
  EXPECT_TENSOR(seen({.keyMask = 3 - arange(4)}), "f32[4]", 1, 1, 1, 1);
  EXPECT_TENSOR(
      seen({.keyMask = arange(4) != 2, .segments = floorDivide(arange(4), 2)}),
      "f32[4]", 0.5, 0.5, 3, 3);
  EXPECT_TENSOR(seen({.bias = log(arange(4))}), "f32[4]", 7. / 3, 7. / 3,
                7. / 3, 7. / 3);
}

TEST(Ops, AttentionDropoutKeepsTheMeanAndDropsItsShare) {
  Tensor weights = must(jit([](const Tensor &key) {
    Tensor q = zeros({8, 64, 2, 64}),
           eye = broadcastTo(expandDims(oneHot(arange(64), 64), 1), q.shape());
    Tensor w = attention(q, q, eye, {.dropout = 0.25, .key = key});
    return stack({mean(w == 0), mean(sum(w, -1))});
  })(randomKey(0)));
  EXPECT_THAT(valuesOf(weights), ElementsAre(::testing::DoubleNear(0.25, 0.01),
                                             ::testing::DoubleNear(1, 0.01)));
}

TEST(Random, BitsAreJaxsThreefry) {
  Tensor bits = must(
      jit([] { return randomBits(randomKey(0x13198a2e03707344), {3}); })());
  EXPECT_THAT(
      must(bits.toVector<uint64_t>()),
      ElementsAre(0x41485429d158445a, 0xd1d7b3101a231911, 0xfcaa3adc8c62764b));
}

TEST(Random, DistributionsHaveTheirMoments) {
  Tensors moments = must(jit([](const Tensor &key) {
    Shape many = {400, 500};
    std::vector<Tensor> keys = splitKey(key, 6);
    Tensor u = randomUniform(keys[0], many), n = randomNormal(keys[1], many);
    Tensor logits =
        broadcastTo(log(Tensor::from({1.f, 3.f}, {2})), {200000, 2});
    return Tensors{mean(u) - 0.5,
                   variance(u) - 1. / 12,
                   mean(n),
                   variance(n) - 1,
                   (mean(pow(n, 4)) - 3) / 6,
                   mean(n * randomNormal(keys[2], many)),
                   mean(randomInt(keys[3], many, -1, 2)),
                   mean(randomBernoulli(keys[4], many, 0.3)) - 0.3,
                   mean(randomCategorical(keys[5], logits)) - 0.75,
                   any(randomUniform(key, many, DType::BF16) >= 1)};
  })(randomKey(7)));
  for (const auto &[number, error] : treeLeaves(moments))
    EXPECT_NEAR(must(error.item<double>()), 0, 0.01) << number;
}

TEST(Ops, PositionsTailsAndTriangles) {
  Tensor x = Tensor::from({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_TENSOR(x[-1][0], "i32[]", 4);
  EXPECT_TENSOR(slice(x, 1, -2), "i32[2, 2]", 2, 3, 5, 6);
  EXPECT_TENSOR(tril(x), "i32[2, 3]", 1, 0, 0, 4, 5, 0);
  EXPECT_TENSOR(triu(x, 1), "i32[2, 3]", 0, 2, 3, 0, 0, 6);
  EXPECT_THAT(errorOf(jit([&] { return x[2]; })()),
              AllOf(HasSubstr("OpsTest.cpp"), HasSubstr("has no position 2")));
}

TEST(Ops, ShardingsComeFromVectors) {
  std::vector<std::vector<std::string>> dims = {{"a", "b"}, {}, {"c"}};
  EXPECT_EQ(toString(PartitionSpec(dims)), "[(a, b), -, c]");
  EXPECT_EQ(toString(PartitionSpec(dims[0])), "[a, b]");
}

} // namespace
} // namespace weft::test
