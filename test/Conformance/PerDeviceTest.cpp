// Code written for one device. The reference interpreter shares its expansion,
// so the values here are worked out by hand or by a global program.

#include "Tensors.h"
#include "Traffic.h"

namespace weft::test {
namespace {

using Kind = CollectiveStep::Kind;
using Unary = std::function<Tensor(const Tensor &)>;

const std::vector<PathRule> Rows = {{"*", {"i"}}};

/// `fn` of 0, 1, ... in `shape`, compiled and interpreted.
std::vector<double> run(const Unary &fn, const Shape &shape,
                        const Mesh &mesh = {{"i", 2}}) {
  auto whole = [&] {
    return fn(reshape(arange(shape.elements(), DType::F32), shape));
  };
  Tensor result = must(jit(whole, onTarget({.mesh = mesh, .verify = true}))());
  EXPECT_TRUE(replicasAgree(result));
  EXPECT_TRUE(isNear(
      result, must(jit(whole, {.mesh = mesh, .engine = Engine::Reference})()),
      0));
  return valuesOf(result);
}

std::string refusal(const Unary &fn, const ShardMapOptions &options) {
  return errorOf(jit([&] { return shardMap(fn, options)(ones({4})); },
                     {.mesh = {{"i", 2}}})());
}

TEST(PerDevice, EachCollectiveAndItsGradient) {
  struct Case {
    Unary fn;
    Kind kind;
    std::vector<double> values, gradient;
  };
  // Device 0 holds [[0, 1]], and device 1 [[2, 3]]. The loss weighs the
  // result's elements 1, 2, ...
  for (const Case &test : std::vector<Case>{
           {[](const Tensor &x) { return allReduce(x, "i"); },
            Kind::AllReduce,
            {2, 4, 2, 4},
            {4, 6, 4, 6}},
           {[](const Tensor &x) { return allGather(x, "i", 1); },
            Kind::AllGather,
            {0, 1, 2, 3, 0, 1, 2, 3},
            {6, 8, 10, 12}},
           {[](const Tensor &x) { return reduceScatter(x, "i", 1); },
            Kind::ReduceScatter,
            {2, 4},
            {1, 2, 1, 2}},
           {[](const Tensor &x) { return allToAll(x, "i", 1, 0); },
            Kind::AllToAll,
            {0, 2, 1, 3},
            {1, 3, 2, 4}},
           {[](const Tensor &x) { return passOn(x, "i"); },
            Kind::Permute,
            {2, 3, 0, 1},
            {3, 4, 1, 2}}}) {
    SCOPED_TRACE(toString(test.kind));
    auto mapped = shardMap(test.fn, {.shardings = Rows});
    EXPECT_EQ(run(mapped, {2, 2}), test.values);
    EXPECT_EQ(run(grad([&](const Tensor &x) {
                    Tensor y = reshape(mapped(x), {-1});
                    return sum(y * (arange(y.shape()[0]) + 1));
                  }),
                  {2, 2}),
              test.gradient);
    Compiled compiled =
        must(jit(mapped, {.mesh = {{"i", 2}}})
                 .compile(Tensor::abstract({DType::F32, {2, 2}})));
    EXPECT_EQ(countOf(compiled.executable(), test.kind), 1);
    EXPECT_EQ(compiled.plan().collectives.size(), 1U);
  }
}

TEST(PerDevice, SeveralAxesCountWithTheFirstMajor) {
  Mesh mesh = {{"i", 2}, {"j", 3}};
  ShardMapOptions both{.shardings = {{"*", {{"i", "j"}}}}};
  EXPECT_THAT(
      run(shardMap(
              [](const Tensor &x) { return x * 10 + axisIndex({"j", "i"}); },
              both),
          {6}, mesh),
      ElementsAre(0, 12, 24, 31, 43, 55));
  EXPECT_THAT(run(shardMap(
                      [](const Tensor &x) {
                        return allReduce(x, "j") + passOn(x, "j") / 8;
                      },
                      both),
                  {6}, mesh),
              ElementsAre(3.25, 3, 3.125, 12.625, 12.375, 12.5));
}

TEST(PerDevice, ABranchOrLoopOnTheDevicesPositionMakesItsResultVary) {
  Unary branch = [](const Tensor &x) {
    return cond(
        axisIndex("i") == 0, [&] { return 2 * x; }, [&] { return 3 * x; });
  };
  Unary loop = [](const Tensor &x) {
    return whileLoop(
        [](const Tensors &c) { return c[0] <= axisIndex("i"); },
        [](const Tensors &c) { return Tensors{c[0] + 1, c[1] * 3}; },
        Tensors{zeros({}, DType::I32), x})[1];
  };
  ShardMapOptions split{.shardings = {{"result", {"i"}}}};
  EXPECT_THAT(
      run([&](const Tensor &x) { return shardMap(branch, split)(x + 2); }, {1}),
      ElementsAre(4, 6));
  EXPECT_THAT(run(grad([&](const Tensor &x) {
                    return sum(shardMap(branch, split)(x));
                  }),
                  {1}),
              ElementsAre(5));
  EXPECT_THAT(
      run([&](const Tensor &x) { return shardMap(loop, split)(x + 2); }, {1}),
      ElementsAre(6, 18));
  for (const Unary &fn : {branch, loop})
    EXPECT_THAT(refusal(fn, {}),
                AllOf(HasSubstr("declared replicated may differ along 'i'"),
                      HasSubstr("this axis_index")));
}

TEST(PerDevice, ACollectiveNeedsAConditionThatTheDevicesAgreeOn) {
  auto under = [](const Unary &condition) {
    return refusal(
        [&](const Tensor &x) {
          return cond(
              condition(x) > 0, [&] { return passOn(x, "i"); },
              [&] { return x; });
        },
        {.shardings = Rows});
  };
  EXPECT_THAT(under([](const Tensor &x) { return sum(x); }),
              AllOf(HasSubstr("PerDeviceTest.cpp"),
                    HasSubstr("a branch that those devices may not agree on"),
                    HasSubstr("'arg0', which is split")));
  EXPECT_EQ(under([](const Tensor &x) { return allReduce(sum(x), "i"); }),
            "no error");
  EXPECT_THAT(refusal(
                  [](const Tensor &x) {
                    return whileLoop(
                        [](const Tensor &c) { return sum(c) < 9; },
                        [](const Tensor &c) { return c + passOn(c, "i"); }, x);
                  },
                  {.shardings = Rows}),
              HasSubstr("under a loop"));
}

TEST(PerDevice, ADeviceThatSkipsABranchDoesNotKeepItsLoopGoing) {
  Unary doubling = [](const Tensor &x) {
    return cond(
        sum(x) > 0,
        [&] {
          return whileLoop([](const Tensor &c) { return sum(c) < 100; },
                           [](const Tensor &c) { return c * 2; }, x);
        },
        [&] { return x; });
  };
  EXPECT_THAT(run(shardMap(doubling, {.shardings = Rows}), {2}),
              ElementsAre(0, 128));
  EXPECT_THAT(run(vmap(doubling), {2}), ElementsAre(0, 128));
}

TEST(PerDevice, AGradientByASharedValueIsSummedUnlessItIsByOwnCopies) {
  auto slope = [](const Tensor &w) {
    return grad(
        [](const Tensor &a) { return sum(a * (axisIndex("i") * 9 + 1)); })(w);
  };
  ShardMapOptions split{.shardings = {{"result", {"i"}}}};
  EXPECT_THAT(run(shardMap(slope, split), {1}), ElementsAre(11, 11));
  EXPECT_THAT(
      run(shardMap([&](const Tensor &w) { return slope(ownCopy(w, "i")); },
                   split),
          {1}),
      ElementsAre(1, 10));
  EXPECT_THAT(refusal(
                  [&](const Tensor &w) {
                    return cond(
                        axisIndex("i") == 0, [&] { return slope(w); },
                        [&] { return w; });
                  },
                  split),
              HasSubstr("this gradient's sum over 'i' is under a branch"));
}

TEST(PerDevice, Misuse) {
  Unary same = [](const Tensor &x) { return x; };
  EXPECT_THAT(refusal(same, {.shardings = {{"arg0", {"i"}}}}),
              HasSubstr("declared replicated"));
  EXPECT_THAT(refusal(same, {.axes = {"k"}}), HasSubstr("uses axis 'k'"));
  EXPECT_THAT(refusal(same, {.shardings = {{"typo", {"i"}}}}),
              HasSubstr("matches no argument"));
  EXPECT_THAT(
      refusal([](const Tensor &x) { return permute(x, "i", {0, 0}); }, {}),
      HasSubstr("permute:"));
  EXPECT_THAT(refusal([](const Tensor &x) { return constrain(x, {"i"}); }, {}),
              HasSubstr("already one device's part"));
  EXPECT_THAT(errorOf(jit([] { return allReduce(ones({}), "i"); },
                          {.mesh = {{"i", 2}}})()),
              HasSubstr("not an axis of a shardMap"));
  EXPECT_THAT(
      errorOf(
          jit([&] { return shardMap(same, {.shardings = Rows})(ones({3})); },
              {.mesh = {{"i", 2}}})()),
      HasSubstr("cannot split dimension 0"));
  EXPECT_THAT(errorOf(jit(
                          [](const Tensor &x, const Tensor &w) {
                            return shardMap(
                                [&](const Tensor &part) { return part * w; },
                                {.shardings = Rows})(x * w);
                          },
                          {.mesh = {{"i", 2}}, .batch = {{"arg0"}, "i", 2}})
                          .compile(Tensor::abstract({DType::F32, {8, 2}}),
                                   Tensor::abstract({DType::F32, {2}}))),
              HasSubstr("leave the batch's axes out of the shardMap"));
}

TEST(PerDevice, SwappedShardsOfMixedDTypesPassOneBarrier) {
  auto swap = shardMap([](const Tensor &x) { return passOn(x, "i"); },
                       {.shardings = Rows});
  auto fn = [&](const Tensor &x) {
    Tensors all = optimizationBarrier(
        Tensors{swap(x), swap((x + 4).astype(DType::BF16)), arange(1)});
    return concatenate(
        treeMap([](const Tensor &v) { return v.astype(DType::F32); }, all), 0);
  };
  EXPECT_THAT(run(fn, {4}), ElementsAre(2, 3, 0, 1, 6, 7, 4, 5, 0));
}

TEST(PerDevice,
     AMegatronLayerTakesOneAllReduceEachWayBesideAutomaticDataParallelism) {
  std::mt19937 random(0);
  Tensors inputs;
  for (const Shape &shape : {Shape{8, 6}, {6, 12}, {12, 6}})
    inputs.push_back(randomTensor(random, {DType::F32, shape}));
  auto layer = [](const Tensors &in) {
    return matmul(tanh(matmul(in[0], in[1])), in[2]);
  };
  auto byHand = shardMap(
      [&](const Tensors &in) { return allReduce(layer(in), "tensor"); },
      {.axes = {"tensor"},
       .shardings = {{"arg0.1", {none, "tensor"}}, {"arg0.2", {"tensor"}}}});
  auto gradientOf = [](const auto &fn) {
    return grad([=](const Tensors &in) { return sum(square(fn(in))); });
  };
  Tensors expected =
      must(jit(gradientOf(layer), {.engine = Engine::Reference})(inputs));
  for (int64_t microbatches : {1, 2}) {
    auto step = jit(gradientOf(byHand),
                    onTarget({.mesh = {{"data", 2}, {"tensor", 3}},
                              .batch = {{"arg0.0"}, "data", microbatches}}));
    Tensors found = must(step(inputs));
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(isNear(found[i], expected[i], 1e-5));
    // Activations over tensor, forward and back; then both weights over data.
    EXPECT_EQ(must(step.compile(inputs)).summary().bytesSent,
              2 * (4 * 6 * 4) * 4 / 3 + 2 * (6 * 4 * 4));
  }
}

} // namespace
} // namespace weft::test
