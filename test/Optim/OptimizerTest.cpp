#include "Tensors.h"

namespace weft::test {
namespace {

using Params = std::map<std::string, Tensor>;

Params recorded(const std::string &label) {
  Params params;
  for (auto &[name, tensor] :
       must(readSafetensors("test/Optim/optax.safetensors")))
    if (name.starts_with(label + "."))
      params[name.substr(label.size() + 1)] = Tensor(tensor);
  return params;
}

/// As in record_optax.py.
TrainState<Params> descend(const Optimizer &optimizer, int steps,
                           DType dtype = DType::F32,
                           const JitOptions &options = {}) {
  auto state = must(jit(
      [&](const Params &p) {
        return optimizer.init(Precision{dtype}.toWeights(p));
      },
      options)(recorded("start")));
  auto step = jit(
      [&](const TrainState<Params> &s) {
        return optimizer.apply(
            s, treeMap([&](const Tensor &p) { return p + sin(p + s.step); },
                       s.params));
      },
      options);
  for (int i = 0; i < steps; ++i)
    state = must(step(std::move(state)));
  EXPECT_LE(step.compileCount(), 1);
  return state;
}

std::map<std::string, Optimizer> methods() {
  return {
      {"sgd", Sgd({0.1})},
      {"momentum", Sgd({0.1, 0.9})},
      {"adam", Adam({0.1})},
      {"adamw",
       AdamW({.learningRate = 0.1,
              .weightDecay = 0.1,
              .decays = [](const std::string &,
                           const Tensor &p) { return p.rank() > 1; }})},
      {"adafactor", Adafactor({.learningRate = 0.1, .minFactoredSize = 4})},
      {"clipped", chain({clipping(1), Sgd({[](const Tensor &step) {
                           return where(
                               step < 3, cosineSchedule({0.1, 4})(step),
                               cosineSchedule({0.1, 3, 9, 0.01})(step));
                         }})})},
      {"multi", multiSteps(Adam({0.1}), 3)},
      {"muon", Muon({.learningRate = 0.1,
                     .weightDecay = 0.1,
                     .matrices = {{"matrix", {0, 1}}, {"narrow", {0, 1}}}})},
      {"muon_stack", Muon({.learningRate = 0.1,
                           .consistentRms = 0.2,
                           .matrices = {{"stack", {1, 1}}}})}};
}

/// The parameters start near 1, which is what the tolerance is relative to.
/// optax's own f32 rounding of 1 - beta^t moves its Adam by 3e-6 from its f64
/// result.
TEST(Optimizer, TenStepsMatchOptaxOnOneDeviceAndSharded) {
  JitOptions sharded{
      .mesh = {{"x", 3}, {"y", 2}},
      .shardings = {{"*.matrix", {"x", "y"}}, {"*.stack", {"y", none, "x"}}},
      .uneven = Uneven::Pad};
  for (const auto &[label, optimizer] : methods())
    for (const JitOptions &options : {JitOptions(), sharded}) {
      Params expected = recorded(label);
      for (const auto &[name, param] :
           descend(optimizer, 10, DType::F32, options).params)
        EXPECT_TRUE(isNear(param, expected.at(name), 1e-5, 1))
            << label << " " << name;
    }
}

TEST(Optimizer, MultiStepsWorksWithEveryMethodAndDType) {
  for (const auto &[label, method] : methods())
    for (DType dtype : {DType::F32, DType::BF16, DType::F16}) {
      SCOPED_TRACE(label + " " + toString(dtype));
      JitOptions strict{.warnings = Warnings::AreErrors};
      Optimizer optimizer = multiSteps(method, 2);
      Tensor start = descend(optimizer, 0, dtype).params["matrix"],
             exact = descend(optimizer, 6).params["matrix"];
      EXPECT_TRUE(isNear(descend(optimizer, 1, dtype, strict).params["matrix"],
                         start, 0));
      Tensor moved = descend(optimizer, 6, dtype, strict).params["matrix"];
      EXPECT_EQ(moved.dtype(), dtype);
      EXPECT_FALSE(isNear(moved, start, 1e-3));
      EXPECT_TRUE(
          isNear(Tensor::from(must(moved.toVector<float>()), exact.shape()),
                 exact, 2e-2));
    }
}

TEST(Optimizer, AdafactorOnBFloat16EveryFourthCall) {
  std::mt19937 random(0);
  Tensor x = randomTensor(random, {DType::BF16, {18, 4}}),
         labels = Tensor::from<uint16_t>({0, 1, 2, 3, 0}, {5});
  Optimizer optimizer = multiSteps(
      Adafactor({.learningRate = 5e-5, .scaleByParameter = false}), 4);
  auto state =
      must(jit([&] { return optimizer.init(zeros({5, 18}, DType::BF16)); })());
  auto step = jit(
      [&](const TrainState<Tensor> &s) {
        return optimizer.apply(s, grad([&](const Tensor &w) {
                                 return mean(
                                     nn::crossEntropy(matmul(w, x), labels));
                               })(s.params));
      },
      {.warnings = Warnings::AreErrors});
  for (int call = 1; call <= 4; ++call) {
    state = must(step(std::move(state)));
    EXPECT_NEAR(std::abs(valuesOf(state.params)[0]), call == 4 ? 5e-5 : 0,
                5e-7);
  }
}

TEST(Optimizer, MomentsOfBFloat16ParametersKeepDecaying) {
  Adam adam({});
  auto decayed = [&] {
    TrainState<Tensor> state = adam.init(ones({4}, DType::BF16));
    state.optimizer["meanSquare"] += 1;
    auto idle = [&](const TrainState<Tensor> &s, const Tensor &) {
      return adam.apply(s, zerosLike(s.params));
    };
    return fold(idle, state, Tensor(), {.length = 1000})
        .optimizer["meanSquare"];
  };
  Tensor moment = must(
      jit(decayed, {.mesh = {{"x", 2}}, .shardings = {{"result", {"x"}}}})());
  EXPECT_NEAR(valuesOf(moment)[3], 0.3677, 1e-4);
}

/// Each update is a small part of the gap between two 16-bit numbers.
TEST(Optimizer, SixteenBitParametersKeepSmallUpdatesOnAnyMesh) {
  Sgd sgd({.learningRate = 1e-4});
  for (DType dtype : {DType::BF16, DType::F16})
    for (double start : {1.0, -1.0, 0.0}) {
      auto descended = [&] {
        auto step = [&](const TrainState<Tensor> &s, const Tensor &) {
          return sgd.apply(s, onesLike(s.params));
        };
        return fold(step, sgd.init(full({64, 63}, start, dtype)), Tensor(),
                    {.length = 200})
            .params;
      };
      Tensor alone = must(jit(descended)());
      std::vector values = valuesOf(alone);
      EXPECT_NEAR(std::reduce(values.begin(), values.end()) / (64 * 63),
                  start - 0.02, 1e-3);
      EXPECT_TRUE(
          isNear(must(jit(descended, {.mesh = {{"x", 2}, {"y", 2}},
                                      .shardings = {{"result", {"x", "y"}}},
                                      .uneven = Uneven::Pad})()),
                 alone, 0));
    }
}

TEST(Optimizer, ErrorsPointAtTheUsersOwnLine) {
  auto errorsOf = [](const std::function<TrainState<Tensors>()> &fn) {
    return diagnosticsOf(jit(fn)().status());
  };
  int line = __LINE__ + 3;
  Optimizer own([](Updates &updates) {
    for (Updates::Leaf &leaf : updates.leaves)
      leaf.value = matmul(leaf.value, leaf.value);
  });
  std::vector errors = errorsOf(
      [&] { return chain({clipping(1), own}).init(Tensors{ones({2, 3})}); });
  EXPECT_EQ(errors.at(0).location.line, line);

  errors = errorsOf([&] {
    auto state = Sgd({}).init(Tensors{ones({2}), ones({3})});
    line = __LINE__ + 1;
    return Adam({}).apply(state, state.params);
  });
  ASSERT_EQ(errors.size(), 1U);
  EXPECT_EQ(errors[0].location.line, line);
  EXPECT_THAT(errors[0].message, HasSubstr("the state has no 'mean.0'"));
}

TEST(Optimizer, TakesItsRateAtRunTime) {
  auto step = jit([](const Tensor &p, const Tensor &rate) {
    Sgd sgd({.learningRate = rate});
    return sgd.apply(sgd.init(p), onesLike(p)).params;
  });
  for (float rate : {0.5f, 2.f})
    EXPECT_THAT(valuesOf(must(step(Tensor::scalar(0.f), Tensor::scalar(rate)))),
                ElementsAre(-rate));
  EXPECT_EQ(step.compileCount(), 1);
}

TEST(Optimizer, AFrozenParameterCostsNoStateWorkOrCommunication) {
  Optimizer optimizer = freezing(chain({clipping(1), Adam({})}), {"big"});
  Params params = {{"big", Tensor::abstract({DType::F32, {64, 64}})},
                   {"small", Tensor::abstract({DType::F32, {64}})}};
  auto state = must(
      evalShape([&](const Params &p) { return optimizer.init(p); }, params));
  EXPECT_EQ(treeSize(state.optimizer), 2 * 64 + 1);
  auto step = jit(
      [&](const TrainState<Params> &s, const Tensor &x) {
        return optimizer.apply(
            s, grad([&](const Params &p) {
              return sum(tanh(matmul(x, p.at("big")) + p.at("small")));
            })(s.params));
      },
      {.mesh = {{"data", 2}}, .batch = {{"arg1"}, "data"}});
  Compiled compiled =
      must(step.compile(state, Tensor::abstract({DType::F32, {8, 64}})));
  EXPECT_EQ(compiled.summary().bytesSent, 64 * 4);
  EXPECT_EQ(std::ranges::count_if(compiled.executable().steps,
                                  [](const Step &s) {
                                    return std::holds_alternative<MatmulStep>(
                                        s.work);
                                  }),
            1);
}

TEST(Optimizer, PatternsChooseAnOptimizerForEachParameter) {
  auto stepWith = [](const Optimizer &optimizer) {
    return jit([&] {
      Params params = {{"a", ones({})}, {"b", ones({})}};
      return optimizer.apply(optimizer.init(params), params).params;
    })();
  };
  Optimizer slow = Sgd({.learningRate = 0.25}), fast = Sgd({.learningRate = 2});
  Params next = must(stepWith(byPattern({{"b", slow}, {"*", fast}})));
  EXPECT_THAT(valuesOf(next["a"]), ElementsAre(-1));
  EXPECT_THAT(valuesOf(next["b"]), ElementsAre(0.75));
  EXPECT_THAT(errorOf(stepWith(byPattern({{"b", slow}}))),
              HasSubstr("no pattern matches 'a'"));
  EXPECT_THAT(
      errorOf(stepWith(chain({freezing(slow, {"a"}), freezing(fast, {"b"})}))),
      HasSubstr("no parameter is left to train"));
}

/// The states after a step with each of `gradients`, stacked.
TrainState<Tensor> history(const Optimizer &optimizer, const Tensor &gradients,
                           bool scaled = false) {
  return scan(
             [&](const TrainState<Tensor> &state, const Tensor &gradient) {
               TrainState<Tensor> next = optimizer.apply(
                   state,
                   scaled ? gradient * lossScale(state.optimizer) : gradient);
               return std::pair(next, next);
             },
             optimizer.init(zeros({})), gradients)
      .second;
}

TEST(Optimizer, StepsThatAreNotFiniteAreSkipped) {
  Tensor gradients = Tensor::from({1.f, NAN, 1.f, 1.f, INFINITY}, {5});
  Optimizer skipping = skipNonFinite(Sgd({1, 0.5})),
            scaling =
                dynamicLossScaling(Sgd({1}), {.initial = 8, .interval = 2});
  EXPECT_TENSOR(history(skipping, gradients).params, "f32[5]", -1, -1, -2.5,
                -4.25, -4.25);
  EXPECT_TENSOR(history(skipping, gradients).optimizer["skipped"], "i32[5]", 0,
                1, 1, 1, 2);
  EXPECT_TENSOR(history(scaling, gradients, true).params, "f32[5]", -1, -1, -2,
                -3, -3);
  EXPECT_TENSOR(lossScale(history(scaling, gradients, true).optimizer),
                "f32[5]", 8, 4, 4, 8, 4);
}

TEST(Optimizer, Clipping) {
  Tensors tree = {Tensor::scalar(3.f), Tensor::scalar(-4.f)};
  EXPECT_TENSOR(stack(clipByGlobalNorm(tree, 1).first), "f32[2]", 0.6, -0.8);
  EXPECT_TENSOR(stack(clipByGlobalNorm(tree, 6).first), "f32[2]", 3, -4);
  EXPECT_TENSOR(clipByGlobalNorm(tree, 1).second, "f32[]", 5);
}

TEST(Optimizer, Schedules) {
  Decay decay{.peak = 4, .warmup = 2, .steps = 5, .end = 1};
  EXPECT_TENSOR(linearSchedule(decay)(arange(7)), "f32[7]", 2, 4, 4, 3, 2, 1,
                1);
  EXPECT_TENSOR(cosineSchedule(decay)(arange(7)), "f32[7]", 2, 4, 4, 3.25, 1.75,
                1, 1);
}

TEST(Optimizer, RoundingAZeroMakesNoNaN) {
  auto step = [] {
    Sgd sgd({.learningRate = 1.0});
    Tensor weights = zeros({2}, DType::BF16);
    return sgd.apply(sgd.init(weights), weights).params;
  };
  EXPECT_THAT(valuesOf(must(jit(step, {.checkFinite = true})())),
              ElementsAre(0, 0));
}

TEST(Optimizer, MuonKnowsALayersInputs) {
  auto stateOf = [](const auto &create) {
    return jit([&] { return Muon({}).init(create()); })();
  };
  auto layer = [] {
    return nn::MultiHeadAttention::create(randomKey(0), 8,
                                          {.heads = 2, .bias = true});
  };
  auto state = must(stateOf(layer));
  EXPECT_EQ(treeMatrices(state.params).at("output.weight").inputs, 2);
  EXPECT_TRUE(state.optimizer.contains("momentum.query.weight"));
  EXPECT_TRUE(state.optimizer.contains("others.mean.query.bias"));
  EXPECT_EQ(treeMatrices(must(jit([&] {
              return treeStack(std::vector{layer(), layer()});
            })()))
                .at("query.weight")
                .stacked,
            1);
  EXPECT_THAT(errorOf(stateOf([] { return ones({2, 2}); })),
              HasSubstr("no parameter is a layer's weight"));
}

TEST(Optimizer, SchedulesThatStay) {
  EXPECT_TENSOR(constantSchedule(4, 2)(arange(4)), "f32[4]", 2, 4, 4, 4);
  EXPECT_TENSOR(warmupStableDecaySchedule({4, 2, 6, 1}, 2)(arange(8)), "f32[8]",
                2, 4, 4, 4, 4, 2.5, 1, 1);
}

} // namespace
} // namespace weft::test
