#include "Tensors.h"
#include "absl/strings/match.h"

namespace weft::test {
namespace {

using Layer = nn::MixtureOfExperts;

/// Every expert takes every token, and the gates pick among the results.
Layer::Result densely(const Layer &layer, const Tensor &x) {
  const nn::RoutingOptions &routing = layer.routing;
  int64_t count = layer.router.weight.shape()[1], length = x.shape()[1];
  Tensor logits = layer.router(x), p = softmax(logits),
         isChosen =
             argsort(argsort(logits, -1, Order::Descending)) < routing.perToken,
         gates = where(isChosen, p, 0);
  gates /= sum(gates, -1, KeepDims::Yes);
  Tensor isLate =
      isChosen & (routing.capacityFactor > 0) &
      (cumsum(isChosen, 1) >
       std::ceil(routing.capacityFactor * double(length * routing.perToken) /
                 double(count)));
  auto into = [&](const nn::Linear &each) {
    return einsum("bsd,edm->bsem", {x, each.weight});
  };
  Tensor y =
      einsum("bsem,emd,bse->bsd",
             {nn::silu(into(*layer.experts.gate)) * into(layer.experts.up),
              layer.experts.down.weight, where(isLate, 0, gates)});
  Shape groups = {-1, routing.balanceGroup > 0 ? routing.balanceGroup : length,
                  count};
  Tensor balance =
      mean(mean(reshape(p, groups), 1) * mean(reshape(isChosen, groups), 1)) *
      (double(count * count) / double(routing.perToken));
  return {y + (*layer.shared)(x, nn::silu),
          balance,
          mean(square(logSumExp(logits, -1))),
          sum(isLate),
          p,
          isChosen.astype(p.dtype())};
}

auto withGradients(
    const std::function<Layer::Result(const Layer &, const Tensor &)> &apply) {
  return [=](const Layer &layer, const Tensor &x) {
    return valueAndGrad([&](const std::pair<Layer, Tensor> &in) {
      Layer::Result result = apply(in.first, in.second);
      return std::pair(
          sum(sin(result.output)) + result.balanceLoss + result.zLoss, result);
    })({layer, x});
  };
}

Layer::Result routed(const Layer &layer, const Tensor &x) {
  return layer(x, nn::silu);
}

Layer layerWith(const nn::RoutingOptions &routing) {
  return must(jit(
      [&] { return Layer::create(randomKey(0), 8, 12, {4, 1, routing}); })());
}

JitOptions on(const std::string &mesh, int64_t microbatches = 1) {
  return {.names = {"layer", "x"},
          .mesh = must(Mesh::parse(mesh)),
          .rules = {{"expert", "expert"}, {"mlp", "tensor"}},
          .batch = {{"x"}, {"data", "expert"}, microbatches, "seq"},
          .absentAxes = AbsentAxes::HaveSizeOne};
}

JitOptions automatic(const std::string &mesh) {
  return {.names = {"layer", "x"},
          .mesh = must(Mesh::parse(mesh)),
          .batch = {{"x"}, "data"},
          .autoShard = true};
}

TEST(Experts, GiveTheDenseResultOnAnyMesh) {
  std::mt19937 random(0);
  Tensor x = randomTensor(random, {DType::F32, {12, 6, 8}});
  for (const nn::RoutingOptions &routing :
       {nn::RoutingOptions{},
        {.perToken = 3, .capacityFactor = 0.8, .balanceGroup = 3}}) {
    Layer layer = layerWith(routing);
    auto wanted = must(
        jit(withGradients(densely), {.engine = Engine::Reference})(layer, x));
    EXPECT_EQ(must(wanted.first.second.dropped.item<int>()) > 0,
              routing.capacityFactor > 0);
    for (const JitOptions &options :
         {on(""), on("expert=4", 2), on("data=2,expert=2,tensor=2"),
          on("expert=2,seq=2", 3), automatic("data=2,model=2")}) {
      auto found =
          treeLeaves(must(jit(withGradients(routed), options)(layer, x)));
      for (size_t i = 0; const auto &[path, leaf] : treeLeaves(wanted))
        EXPECT_TRUE(isNear(found[i++].second, leaf, 2e-5))
            << toString(options.mesh) << " " << path;
    }
  }
}

TEST(Experts, TheSolverSharesLargeOnesOutWithNoRule) {
  Layer layer = must(jit([] {
                       return Layer::create(randomKey(0), 4096, 14336, {8});
                     }).evalShape());
  Tensor x = Tensor::abstract({DType::BF16, {32, 2048, 4096}});
  auto step = [](const Layer &own, const Tensor &input) {
    return grad([&](const Layer &at) {
      return sum(square(routed(at, input).output));
    })(own);
  };
  Topology machine = must(Topology::named("h100-32"));
  auto planWith = [&](const JitOptions &options) {
    return must(jit(step, options).plan(machine, layer, x));
  };
  JitOptions byRule = on("data=4,expert=8");
  byRule.warnings = Warnings::Ignore;
  Plan found = planWith(automatic("data=4,model=8"));
  EXPECT_LE(found.prediction->seconds,
            1.02 * planWith(byRule).prediction->seconds);
  EXPECT_THAT(toString(describe(found.find("layer.experts.up.weight")->sharding,
                                found.executable->mesh)),
              ::testing::StartsWith("[model"));
}

TEST(Experts, AreSortedOnlyForAnAxisThatCanSplitThem) {
  Layer layer = layerWith({.perToken = 1});
  Tensor x = Tensor::abstract({DType::F32, {2, 6, 8}});
  // A sequence has one buffer of its 6 tokens for each shard.
  auto sortsFor = [&](int shards, const std::string &mesh,
                      std::vector<LogicalRule> rules = {}) {
    JitOptions options = automatic(mesh);
    options.rules = std::move(rules);
    return absl::StrContains(must(jit(routed, options).emitIR(layer, x)),
                             absl::StrCat("2x1x", shards, "x6x8xf32"));
  };
  EXPECT_TRUE(sortsFor(4, "data=2,model=4"));
  EXPECT_TRUE(sortsFor(4, "data=1,expert=4,tensor=2"));
  EXPECT_FALSE(sortsFor(4, "data=2,model=4", {{"mlp", "model"}}));
  EXPECT_FALSE(sortsFor(4, "data=2,model=4", {{"expert", none}}));
}

TEST(Experts, AWholeBatchsBalanceNamesTheWayOutOfMicrobatches) {
  Layer layer = layerWith({.balanceGroup = nn::RoutingOptions::WholeBatch});
  Tensor x = Tensor::abstract({DType::F32, {4, 6, 8}});
  EXPECT_EQ(
      errorOf(jit(withGradients(routed), on("expert=2")).compile(layer, x)),
      "no error");
  EXPECT_THAT(
      errorOf(jit(withGradients(routed), on("expert=2", 2)).compile(layer, x)),
      AllOf(HasSubstr("statistic of the whole batch"),
            HasSubstr("for each sequence or group")));
}

TEST(Experts, AreNeverGathered) {
  JitOptions options = on("expert=3");
  options.uneven = Uneven::Pad;
  EXPECT_THAT(errorOf(jit(routed, options)
                          .compile(layerWith({}),
                                   Tensor::abstract({DType::F32, {3, 6, 8}}))),
              HasSubstr("cannot share 4 experts out over expert=3"));
}

TEST(Experts, VerifyNamesATie) {
  std::vector<std::string> said;
  JitOptions options{.mesh = {{"x", 2}},
                     .verify = true,
                     .context = Context({.sink = [&](const Diagnostic &it) {
                       said.push_back(it.message);
                     }})};
  auto choose = [](const Tensor &terms) {
    return topK(sum(constrain(terms, {"x"}), 0), 1).second;
  };
  std::mt19937 random(0);
  must(jit(choose, options)(randomTensor(random, {DType::F32, {4, 2}})));
  EXPECT_THAT(said, ElementsAre());
  // Each column holds the same terms in another order.
  std::vector<float> terms = {0x1p24F, 1, 1, 1, 0.75F, 3, -0x1p24F, 0.25F},
                     all(512);
  for (int column = 0; column < 64; ++column) {
    std::ranges::shuffle(terms, random);
    for (int row = 0; row < 8; ++row)
      all[row * 64 + column] = terms[row];
  }
  auto order = [](const Tensor &x) {
    return topK(sum(constrain(x, {"x"}), 0), 32).second;
  };
  must(jit(order, options)(Tensor::from(all, {8, 64})));
  EXPECT_THAT(said, ElementsAre(HasSubstr("near tie")));
}

TEST(Experts, TheDocsExampleKeepsEachGradientWithItsExpert) {
  JitOptions layout{.names = {"layer", "x"},
                    .mesh = {{"expert", 4}},
                    .rules = {{"expert", "expert"}},
                    .batch = {{"x"}, "expert"}};
  auto create = [] {
    return nn::MixtureOfExperts::create(randomKey(0), 16, 64, {.experts = 8});
  };
  auto loss = [](const nn::MixtureOfExperts &layer, const Tensor &x) {
    auto routed = layer(x, nn::silu);
    return mean(square(routed.output - x)) + 0.01 * routed.balanceLoss +
           0.001 * routed.zLoss;
  };
  auto gradient = jit(grad(loss), layout);
  std::mt19937 random(0);
  Layer found = must(gradient(must(jit(create)()),
                              randomTensor(random, {DType::F32, {4, 5, 16}})));
  EXPECT_EQ(toString(found.experts.up.weight.sharding()), "[expert, -, -]");
}

} // namespace
} // namespace weft::test
