// The 8-bit floats in kernels, against the host's own conversions. The Python
// tests hold those to ml_dtypes.

#include "Tensors.h"

namespace weft::test {
namespace {

template <class T>
void expectCastsLikeTheHosts() {
  // Every value, every tie between two, and their neighbours.
  std::vector<float> values;
  std::vector<uint8_t> wanted, all(256);
  for (uint32_t top = 0; top < 1 << 13; ++top)
    for (uint32_t bits : {(top << 19) - 1, top << 19, (top << 19) + 1})
      wanted.push_back(T(values.emplace_back(std::bit_cast<float>(bits))).bits);
  std::iota(all.begin(), all.end(), 0);
  Tensors found = must(jit(
      [](const Tensor &x, const Tensor &bits) {
        Tensor stored = optimizationBarrier(bitcast(bits, dtypeOf<T>()));
        return Tensors{
            bitcast(x.astype(dtypeOf<T>()), DType::U8),
            stored.astype(DType::F32),
            bitcast(optimizationBarrier(flip(flip(stored, 0), 0)), DType::U8)};
      },
      onTarget())(Tensor::from(values, {std::ssize(values)}),
                  Tensor::from(all, {256})));
  EXPECT_EQ(must(found[0].toVector<uint8_t>()), wanted);
  std::vector<float> decoded;
  for (uint8_t bits : all)
    decoded.push_back(std::bit_cast<T>(bits));
  EXPECT_TRUE(isNear(found[1], Tensor::from(decoded, {256}), 0));
  EXPECT_EQ(must(found[2].toVector<uint8_t>()), all);
}

TEST(Float8, CastsRoundAsTheHostsDo) {
  expectCastsLikeTheHosts<Float8E4M3>();
  expectCastsLikeTheHosts<Float8E5M2>();
}

TEST(Float8, NeverPromotes) {
  for (DType other : {DType::F32, DType::E5M2, DType::I8})
    EXPECT_THAT(
        errorOf(jit([&] { return ones({}, DType::E4M3) + ones({}, other); })()),
        HasSubstr("never promotes"));
}

TEST(Float8, IsMultipliedReducedAndSent) {
  std::mt19937 random(0);
  for (DType dtype : {DType::E4M3, DType::E5M2})
    for (int64_t depth : {64, 22})
      expectMatchesReference(
          [](const Tensors &x) {
            Tensor a = constrain(x[0], {none, "x"});
            return Tensors{matmul(a, x[1], DType::F32), max(-abs(a), 1),
                           constrain(optimizationBarrier(a), {"x"})};
          },
          {randomTensor(random, {dtype, {18, depth}}),
           randomTensor(random, {dtype, {depth, 20}})},
          1e-6, {.mesh = {{"x", 2}}});
}

/// Rounds to e4m3 with one scale along `dims`.
Tensor quantized(const Tensor &x, const Along &dims) {
  Tensor factor = 448 / max(abs(x), dims, KeepDims::Yes);
  return (x * factor).astype(DType::E4M3).astype(DType::F32) / factor;
}

TEST(Float8, MatmulsScaleEachTokenAndEachWeightOnAnyMesh) {
  std::mt19937 random(1);
  Tensor w = randomTensor(random, {DType::F32, {32, 48}}),
         x = randomTensor(random, {DType::F32, {6, 32}}),
         d = randomTensor(random, {DType::F32, {6, 48}}, 0, 1e-6);
  Tensors wanted = must(jit(
      [&] {
        Tensor narrow = quantized(w, {});
        return Tensors{matmul(quantized(x, -1), narrow),
                       einsum("bi,bo->io", {x, d}),
                       einsum("bo,io->bi", {quantized(d, -1), narrow})};
      },
      {.engine = Engine::Reference})());
  auto step = [](const Tensor &weight, const Tensors &batch) {
    auto [y, pullback] =
        vjp([](const Tensors &in) { return matmul(in[1], in[0]); },
            Tensors{weight, batch[0]});
    Tensors gradients = pullback(batch[1]);
    return Tensors{y, gradients[0], gradients[1]};
  };
  JitOptions options = onTarget({.mesh = {{"fsdp", 2}, {"tensor", 2}},
                                 .shardings = {{"w", {"fsdp", "tensor"}}},
                                 .batch = {{"batch"}, "fsdp", 3},
                                 .precision = {.fp8Matmuls = true}});
  options.names = {"w", "batch"};
  auto fn = jit(step, options);
  Tensors found = must(fn(w, Tensors{x, d}));
  for (int i = 0; i < 3; ++i)
    EXPECT_TRUE(isNear(found[i], wanted[i], 1e-5)) << i;
  Compiled compiled = must(fn.compile(w, Tensors{x, d}));
  EXPECT_TRUE(
      std::ranges::any_of(compiled.executable().steps, [](const Step &it) {
        const auto *gather = std::get_if<CollectiveStep>(&it.work);
        return gather && gather->kind == CollectiveKind::AllGather &&
               gather->operand.dtype == DType::E4M3;
      }));
}

TEST(Float8, SaysIfNoMatmulCanUseIt) {
  EXPECT_THAT(errorOf(jit([](const Tensor &x) { return matmul(x, x); },
                          {.precision = {.fp8Matmuls = true},
                           .warnings = Warnings::AreErrors})
                          .compile(Tensor::abstract({DType::F32, {64, 64}}))),
              HasSubstr("no matmul runs in fp8"));
}

} // namespace
} // namespace weft::test
