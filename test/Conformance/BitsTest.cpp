// Ops that only move a number keep all its bits, and move no more than those.

#include "Tensors.h"

namespace weft::test {
namespace {

TEST(Bits, CastsSelectsAndLayoutsKeepEveryPattern) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  Tensor patterns = Tensor::from(all, {256, 256});
  for (DType dtype : {DType::BF16, DType::F16})
    for (Engine engine : {Engine::Compiled, Engine::Reference}) {
      JitOptions options = onTarget({.engine = engine});
      Tensor floats =
          must(jit([&](const Tensor &x) { return bitcast(x, dtype); },
                   options)(patterns));
      EXPECT_TRUE(std::ranges::equal(must(floats.toHost()).bytes(),
                                     must(patterns.toHost()).bytes()));
      auto moved = [&](const Tensor &x, const Tensor &bits) {
        Tensor chosen = where(bits % 3 == 0, x, bitcast(bits, dtype)),
               kept = where(bits == 0, 0, chosen),
               joined = concatenate(
                   {slice(kept, 0, 0, 99), slice(x, 0, 99, 256)}, 0);
        return bitcast(flip(flip(joined, 1), 1), DType::U16);
      };
      EXPECT_TRUE(
          isNear(must(jit(moved, options)(floats, patterns)), patterns, 0))
          << toString(dtype);
    }
}

TEST(Bits, ACastBesideASplitDimensionOfSizeOneCompiles) {
  std::mt19937 random(0);
  for (auto [from, to] :
       {std::pair(DType::F32, DType::BF16), {DType::BF16, DType::F32}})
    for (auto [before, after] :
         {std::pair(PartitionSpec{"x"}, PartitionSpec{none, "x"}),
          {PartitionSpec{none, "x"}, PartitionSpec{"x"}}}) {
      Tensor x = randomTensor(random, {from, {1, 6}});
      auto cast = [=](const Tensor &given) { return given.astype(to); };
      JitOptions options{.mesh = {{"x", 3}},
                         .shardings = {{"arg0", before}, {"result", after}},
                         .uneven = Uneven::Pad};
      EXPECT_TRUE(
          isNear(must(jit(cast, onTarget(options))(x)), must(jit(cast)(x)), 0));
    }
}

/// Each expert has a matrix, and rows of each example.
class Experts : public ::testing::Test {
protected:
  /// Runs the gradient of `loss` by the matrices, and returns its collectives.
  std::vector<CollectiveStep> collectivesOf(
      const std::function<Tensor(const Tensor &, const Tensor &)> &loss) {
    std::mt19937 random(0);
    Tensor w = randomTensor(random, {DType::BF16, {4, 48, 48}}, -0.2, 0.2),
           x = randomTensor(random, {DType::BF16, {4, 4, 2, 48}});
    JitOptions options{.names = {"w", "x"},
                       .mesh = {{"expert", 4}},
                       .shardings = {{"w", {"expert"}}},
                       .batch = {{"x"}, "expert"}};
    auto step = jit(grad(loss), onTarget(options));
    EXPECT_TRUE(
        isNear(must(step(w, x)),
               must(jit(grad(loss), {.mesh = options.mesh,
                                     .engine = Engine::Reference})(w, x)),
               2e-2));
    std::vector<CollectiveStep> all;
    Compiled compiled = must(step.compile(w, x));
    for (const Step &each : compiled.executable().steps)
      if (const auto *work = std::get_if<CollectiveStep>(&each.work))
        all.push_back(*work);
    EXPECT_FALSE(all.empty());
    return all;
  }
};

TEST_F(Experts, RowsGoToTheirMatrices) {
  for (const CollectiveStep &step :
       collectivesOf([](const Tensor &w, const Tensor &x) {
         return sum(square(einsum("becd,edh->bech", {x, w})));
       }))
    EXPECT_EQ(toString(step.kind), "all-to-all");
}

/// Returns the bytes that the gradient of an einsum sends.
int64_t bytesSentBy(const std::string &formula, const Shape &examples,
                    const Shape &weights, const Mesh &mesh,
                    const PartitionSpec &spec, const AxisNames &batch) {
  std::mt19937 random(0);
  Tensor w = randomTensor(random, {DType::F32, weights}),
         x = randomTensor(random, {DType::F32, examples});
  auto gradient = grad([&](const Tensor &matrix, const Tensor &rows) {
    return sum(square(einsum(formula, {rows, matrix})));
  });
  auto step = jit(gradient, onTarget({.names = {"w", "x"},
                                      .mesh = mesh,
                                      .shardings = {{"w", spec}},
                                      .batch = {{"x"}, batch}}));
  EXPECT_TRUE(isNear(must(step(w, x)),
                     must(jit(gradient, {.engine = Engine::Reference})(w, x)),
                     1e-4));
  return must(step.compile(w, x)).summary().bytesSent;
}

TEST(Weights, ExpertsStayInPlaceBesideFsdp) {
  // Half of one expert is gathered, and half of its gradient scattered.
  int64_t expert = int64_t(4) * 48 * 48;
  EXPECT_LE(bytesSentBy("becd,edh->bech", {4, 2, 1, 48}, {2, 48, 48},
                        {{"fsdp", 2}, {"expert", 2}}, {"expert", "fsdp"},
                        {"fsdp", "expert"}),
            expert + expert / 4);
}

TEST(Weights, AFewExamplesGoToALargeOne) {
  for (const PartitionSpec &spec :
       {PartitionSpec{"x"}, PartitionSpec{none, "x"}})
    EXPECT_LE(
        bytesSentBy("bd,dh->bh", {2, 512}, {512, 512}, {{"x", 2}}, spec, "x"),
        16 << 10);
}

TEST_F(Experts, AGradientThatIsOnlyMovedTravelsInSixteenBits) {
  for (const CollectiveStep &step :
       collectivesOf([](const Tensor &w, Tensor h) {
         for (int i = 0; i < 2; ++i) {
           h = einsum("becd,edh->bech", {constrain(h, {none, "expert"}), w});
           h = constrain(constrain(h, {none, "expert"}), {"expert"});
           h = constrain(tanh(h), {"expert"});
         }
         return sum(h);
       }))
    EXPECT_EQ(toString(step.operand.dtype), "bf16");
}

} // namespace
} // namespace weft::test
