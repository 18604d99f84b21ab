#include "Tensors.h"

namespace weft::test {
namespace {

using Attention = nn::MultiHeadAttention;

Attention adapted() {
  return nn::attachLora(
      Attention::create(randomKey(0), 8, {.heads = 2, .bias = true}),
      randomKey(1), {{"query", "out*"}, 3});
}

Tensor apply(const Attention &layer) {
  Tensor x = randomNormal(randomKey(2), {2, 5, 8});
  return layer(x, x);
}

TEST(Lora, StartsAsNoChangeTrainsOnlyItsAdaptersAndMerges) {
  JitOptions options{.mesh = {{"tensor", 2}}, .rules = {{"heads", "tensor"}}};
  Attention model = must(jit(adapted, options)()),
            adapters = treeSelect(model, nn::LoraPattern);
  EXPECT_EQ(treeSize(adapters), 2 * (8 * 3 + 3 * 8));
  EXPECT_EQ(toString(treeLeaves(adapters)[1].second.sharding()),
            "[-, tensor, -]");
  Tensor before = must(jit([] {
    return apply(
        Attention::create(randomKey(0), 8, {.heads = 2, .bias = true}));
  })());
  EXPECT_TRUE(isNear(must(jit(apply, options)(model)), before, 1e-6));

  Adam adam({.learningRate = 0.05});
  auto step = jit(
      [&](const TrainState<Attention> &state, const Attention &frozen) {
        return adam.apply(state, grad([&](const Attention &own) {
                            return mean(square(apply(treeMerge(own, frozen))));
                          })(state.params));
      },
      options);
  TrainState state = must(jit(
      [&](const Attention &own) { return adam.init(own); }, options)(adapters));
  for (int i = 0; i < 10; ++i)
    state = must(step(std::move(state), model));
  Attention tuned = treeMerge(state.params, model),
            merged =
                must(jit([](const Attention &m) { return nn::mergeLora(m); },
                         options)(tuned));
  Tensor after = must(jit(apply, options)(tuned));
  EXPECT_FALSE(isNear(after, before, 0.1));
  EXPECT_EQ(treeSize(merged), treeSize(model) - treeSize(adapters));
  EXPECT_TRUE(isNear(must(jit(apply, options)(merged)), after, 1e-5));
}

TEST(Lora, Misuse) {
  auto errorFor = [](const nn::LoraOptions &options) {
    return errorOf(jit(
        [&] { return nn::attachLora(adapted(), randomKey(1), options); })());
  };
  EXPECT_THAT(
      errorFor({{"querry"}}),
      AllOf(HasSubstr("LoraTest.cpp"), HasSubstr("matches no linear layer")));
  EXPECT_THAT(errorFor({{"query"}}), HasSubstr("has an adapter already"));
  EXPECT_THAT(errorFor({{"key"}, 0}), HasSubstr("a rank of at least 1"));
}

} // namespace
} // namespace weft::test
