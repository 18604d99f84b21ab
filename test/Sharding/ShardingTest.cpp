#include "Testing.h"
#include "weft/Sharding/FactorRule.h"
#include "weft/Sharding/Reshard.h"
#include "weft/Sharding/Rules.h"

#include <random>

namespace weft::test {
namespace {

const Mesh mesh = {{"x", 4}, {"y", 2}};

Sharding on(const PartitionSpec &spec) {
  return must(resolve(spec, mesh, int(spec.dims.size())));
}

std::string text(const Sharding &sharding) {
  return toString(describe(sharding, mesh));
}

TEST(Sharding, UnevenShardsLeaveTheLastDevicesShort) {
  Sharding sharding = on({"x"});
  EXPECT_EQ(sharding.localShape({5}), Shape{2});
  EXPECT_EQ(sharding.boxOf({5}, 2), (Box{{2}, {2}}));
  EXPECT_EQ(sharding.boxOf({5}, 5), (Box{{4}, {1}}));
  EXPECT_EQ(sharding.boxOf({5}, 7).shape, Shape{0});
}

TEST(Sharding, TheFirstAxisOfADimensionIsMajor) {
  EXPECT_THAT(on({{"x", "y"}}).boxOf({8}, 5).start, ElementsAre(5));
  EXPECT_THAT(on({{"y", "x"}}).boxOf({8}, 5).start, ElementsAre(6));
}

TEST(Sharding, PartsOfAnAxisMerge) {
  EXPECT_EQ(text(on({{AxisName::part("x", 1, 2), AxisName::part("x", 2, 2)}})),
            "[x]");
  EXPECT_THAT(errorOf(resolve({AxisName::part("x", 1, 3)}, mesh)),
              HasSubstr("no part of an axis"));
}

TEST(FactorRule, AReshapeKeepsWhatItCanInPlace) {
  auto reshaped = [](const Shape &from, const PartitionSpec &spec,
                     const Shape &to) {
    FactorRule rule = FactorRule::reshape(from, to);
    std::vector<Preference> tensors = {{on(spec), 1},
                                       {Sharding::replicated(to.rank()), 1}};
    return text(resultSharding(rule, 0, chooseFactorAxes(rule, tensors)));
  };
  EXPECT_EQ(reshaped({8, 3}, {"x", none}, {24}), "[x]");
  EXPECT_EQ(reshaped({4, 6}, {"x", "y"}, {24}), "[(x, y)]");
  EXPECT_EQ(reshaped({8, 6}, {none, "y"}, {48}), "[-]");
  EXPECT_EQ(reshaped({8}, {"x"}, {2, 4}), "[(x:(1)2), (x:(2)2)]");
}

TEST(Reshard, TakesTheOneCollectiveThatSuffices) {
  using enum ReshardStep::Kind;
  auto kinds = [](const Sharding &from, const PartitionSpec &to) {
    std::vector<ReshardStep::Kind> result;
    for (const ReshardStep &step : planReshard(allAxes(mesh), from, on(to)))
      result.push_back(step.kind);
    return result;
  };
  Sharding partial = on({none, none});
  partial.partial = on({"x"}).dims[0];
  EXPECT_THAT(kinds(on({"x", "y"}), {"x", "y"}), ElementsAre());
  EXPECT_THAT(kinds(on({"x", none}), {"x", "y"}), ElementsAre(Slice));
  EXPECT_THAT(kinds(on({"x", "y"}), {"x", none}), ElementsAre(AllGather));
  EXPECT_THAT(kinds(on({"x", none}), {none, "x"}), ElementsAre(AllToAll));
  EXPECT_THAT(kinds(on({{"x", "y"}, none}), {{"y", "x"}, none}),
              ElementsAre(Permute));
  EXPECT_THAT(kinds(partial, {none, none}), ElementsAre(AllReduce));
  EXPECT_THAT(kinds(partial, {none, "x"}), ElementsAre(ReduceScatter));
}

TEST(Reshard, NeverHasFewerShardsThanEitherEnd) {
  std::mt19937 random(0);
  for (int i = 0; i < cases(3000); ++i) {
    Mesh any = {{"a", int64_t(1 + random() % 6)},
                {"b", int64_t(1 + random() % 8)},
                {"c", int64_t(1 + random() % 4)}};
    auto layout = [&] {
      PartitionSpec spec = {none, none, none};
      for (const char *axis : {"a", "b", "c"})
        if (size_t d = random() % 4; d < 3) {
          std::vector<AxisName> &names = spec.dims[d].names;
          names.emplace(names.begin() + int64_t(random() % (names.size() + 1)),
                        axis);
        }
      return must(resolve(spec, any, 3));
    };
    Sharding from = layout(), to = layout(), now = from;
    for (const ReshardStep &step : planReshard(allAxes(any), from, to)) {
      now = step.result;
      ASSERT_GE(sizeOf(now.usedAxes()),
                std::min(sizeOf(from.usedAxes()), sizeOf(to.usedAxes())))
          << toString(any) << ": " << toString(describe(from, any)) << " to "
          << toString(describe(to, any));
    }
    ASSERT_EQ(now, to);
  }
}

TEST(Rules, PatternsMatchWholePaths) {
  EXPECT_TRUE(matchesPattern("*.up", "state.layers.0.up"));
  EXPECT_TRUE(matchesPattern("state.*.0.*", "state.layers.0.up"));
  EXPECT_FALSE(matchesPattern("*.up", "state.upper"));
  EXPECT_FALSE(matchesPattern("up", "state.up"));
}

TEST(Rules, ALogicalRuleYieldsWhenItsAxisIsTaken) {
  std::vector<LogicalRule> rules = {
      {"mlp", "x"}, {"embed", "x"}, {"embed", "y"}};
  std::vector<const LogicalRule *> applied;
  EXPECT_EQ(toString(applyRules(rules, {"embed", "mlp"}, applied)), "[y, x]");
  EXPECT_EQ(toString(applyRules(rules, {"embed", "other"}, applied)), "[x, -]");
}

} // namespace
} // namespace weft::test
