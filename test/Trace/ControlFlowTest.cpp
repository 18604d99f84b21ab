#include "Tensors.h"

namespace weft::test {
namespace {

TEST(ControlFlow, Branches) {
  auto pick = [](int64_t index) {
    return switchOn(Tensor::scalar(index),
                    {[] { return arange(2); }, [] { return arange(2) + 10; },
                     [] { return -arange(2); }});
  };
  EXPECT_TENSOR(stack({pick(-5), pick(1), pick(int64_t(1) << 32)}), "i32[3, 2]",
                0, 1, 10, 11, 0, -1);
  EXPECT_TENSOR(
      cond(
          ones({}) > 0, [] { return ones({}); }, [] { return zeros({}); }),
      "f32[]", 1);
}

TEST(ControlFlow, ScansRunEitherWayAndMaySwapCarries) {
  auto fibonacci = [](const std::pair<Tensor, Tensor> &c, const Tensor &) {
    return std::pair(std::pair(c.second, c.first + c.second), c.first);
  };
  EXPECT_TENSOR(
      scan(fibonacci, std::pair(zeros({}), ones({})), Tensor(), {.length = 7})
          .second,
      "f32[7]", 0, 1, 1, 2, 3, 5, 8);
  auto total = [](const Tensor &sum, const Tensor &x) {
    return std::pair(sum + x, sum + x);
  };
  EXPECT_TENSOR(scan(total, zeros({}), arange(4), {.reverse = true}).second,
                "f32[4]", 6, 6, 5, 3);
  EXPECT_TENSOR(scan(total, ones({}), arange(0)).first, "f32[]", 1);
}

Tensor collatzSteps(const Tensor &start) {
  using State = std::pair<Tensor, Tensor>;
  return whileLoop([](const State &s) { return s.first != 1; },
                   [](const State &s) {
                     return State(cond(
                                      s.first % 2 == 0,
                                      [&] { return floorDivide(s.first, 2); },
                                      [&] { return 3 * s.first + 1; }),
                                  s.second + 1);
                   },
                   State(start, zeros({}, DType::I32)))
      .second;
}

TEST(ControlFlow, WhileLoopsAlsoRunUnderVmap) {
  EXPECT_TENSOR(collatzSteps(Tensor::scalar(27)), "i32[]", 111);
  EXPECT_TENSOR(vmap(collatzSteps)(arange(6) + 1), "i32[6]", 0, 1, 7, 2, 5, 8);
}

TEST(ControlFlow, OrderedOps) {
  Tensor x = Tensor::from({2.f, NAN, -1.f, 2.f, 5.f}, {5}),
         at = Tensor::scalar(9);
  EXPECT_TENSOR(argsort(x), "i32[5]", 2, 0, 3, 4, 1);
  EXPECT_TENSOR(topK(x, 4).second, "i32[4]", 1, 4, 0, 3);
  EXPECT_TENSOR(sort(reshape(arange(6) * 5 % 6, {3, 2}), 0), "i32[3, 2]", 0, 1,
                2, 3, 4, 5);
  EXPECT_TENSOR(cumsum(arange(6)), "i32[6]", 0, 1, 3, 6, 10, 15);
  EXPECT_TENSOR(dynamicSlice(arange(5), 0, at, 2), "i32[2]", 3, 4);
  EXPECT_TENSOR(dynamicUpdate(arange(5), 0, at - 8, arange(2) + 7), "i32[5]", 0,
                7, 8, 3, 4);
}

TEST(ControlFlow, ACustomGradientReplacesTheRealOne) {
  auto clipped = [](const Tensor &x) {
    return customVjp(
        [](const Tensor &v) { return std::pair(v * v, v); },
        [](const Tensor &v, const Tensor &d) { return minimum(2 * v * d, 3); },
        x);
  };
  EXPECT_TENSOR(grad([&](const Tensor &x) { return sum(vmap(clipped)(x)); })(
                    arange(3, DType::F32)),
                "f32[3]", 0, 2, 3);
}

TEST(ControlFlow, PerExampleGradients) {
  auto each = [](const Tensor &x) {
    return grad([&](const Tensor &w) { return square(sum(w * x)); })(ones({2}));
  };
  EXPECT_TENSOR(vmap(each)(reshape(arange(4, DType::F32), {2, 2})), "f32[2, 2]",
                0, 2, 20, 30);
}

TEST(ControlFlow, ABarrierTakesMixedDTypesAndKeepsEachSharding) {
  JitOptions options{.mesh = {{"x", 2}}, .shardings = {{"arg*", {"x"}}}};
  auto swap = [](const Tensor &v) {
    return shardLike(concatenate({slice(v, 0, 2, 4), slice(v, 0, 0, 2)}, 0), v);
  };
  auto [wide, narrow, whole] = must(jit(
      [&](const Tensor &v) {
        return optimizationBarrier(
            std::tuple(swap(v), swap((v + 4).astype(DType::BF16)), arange(3)));
      },
      options)(Tensor::from({0.f, 1.f, 2.f, 3.f}, {4})));
  EXPECT_EQ(toString(wide), "f32[4] as [x] on x=2: [2, 3, 0, 1]");
  EXPECT_EQ(toString(narrow), "bf16[4] as [x] on x=2: [6, 7, 4, 5]");
  EXPECT_EQ(toString(whole), "i32[3] as [-] on x=2: [0, 1, 2]");
}

int matmulsOf(const Compiled &compiled) {
  return int(
      std::ranges::count_if(compiled.executable().steps, [](const Step &s) {
        return std::holds_alternative<MatmulStep>(s.work);
      }));
}

TEST(ControlFlow, RematPoliciesDecideWhatIsComputedAgain) {
  auto count = [](const RematPolicy &policy) {
    auto layer = [](const Tensor &w) {
      return sum(tanh(matmul(checkpointName(tanh(matmul(w, w)), "hidden"), w)));
    };
    return matmulsOf(
        must(jit(valueAndGrad(remat(layer, policy)))
                 .compile(Tensor::abstract({DType::F32, {8, 8}}))));
  };
  EXPECT_EQ(count({}), 8);
  EXPECT_EQ(count({.keepMatmuls = true}), 6);
  auto cheap = [](const RematPolicy &policy) {
    auto layer = [](const Tensor &w) {
      return sum(tanh(checkpointName(matmul(w, w), "product")));
    };
    return matmulsOf(
        must(jit(valueAndGrad(remat(layer, policy)))
                 .compile(Tensor::abstract({DType::F32, {8, 8}}))));
  };
  EXPECT_EQ(cheap({.keepNames = {"other"}}) - cheap({.keepNames = {"product"}}),
            1);
}

TEST(ControlFlow, RematDrawsTheSameDropoutMaskAndStoresNone) {
  auto both = jit(
      [](const Tensor &x, const Tensor &key) {
        auto [y, pullback] = vjp(
            remat([&](const Tensor &v) { return nn::dropout(key, v, 0.5); }),
            x);
        return std::pair(y, pullback(onesLike(y)));
      },
      {.mesh = {{"dp", 2}}, .shardings = {{"arg0", {"dp"}}}});
  Tensor x = Tensor::from(std::vector(64, 1.f), {4, 16});
  auto [y, gradient] = must(both(x, randomKey(3)));
  EXPECT_TRUE(isNear(gradient, y, 0));
  EXPECT_THAT(valuesOf(y),
              AllOf(::testing::Contains(0), ::testing::Contains(2)));
  Executable executable = must(both.compile(x, randomKey(3))).executable();
  EXPECT_EQ(std::ranges::count_if(
                executable.steps,
                [&](const Step &step) {
                  return describe(executable, step).find("threefry") !=
                         std::string::npos;
                }),
            2);
}

TEST(ControlFlow, StackedGradientsKeepTheirShardingInTheBackwardScan) {
  auto slope =
      jit(grad([](const Tensor &layers, const Tensor &x) {
            return sum(fold([](const Tensor &h,
                               const Tensor &w) { return tanh(matmul(h, w)); },
                            x, layers));
          }),
          {.mesh = {{"fsdp", 2}, {"tp", 2}},
           .shardings = {{"arg0", {none, "fsdp", "tp"}}},
           .batch = {{"arg1"}, "fsdp"}});
  auto compileFor = [&](int64_t layers) {
    return must(slope.compile(Tensor::abstract({DType::F32, {layers, 16, 16}}),
                              Tensor::abstract({DType::F32, {8, 16}})))
        .executable();
  };
  Executable executable = compileFor(4);
  EXPECT_EQ(executable.outputs[0].localBytes(), 1024);
  EXPECT_EQ(compileFor(512).steps.size(), executable.steps.size());
  auto stepsOn = [](int64_t devices) {
    auto total =
        jit([](const Tensor &x) { return sum(softmax(x, 0)); },
            {.mesh = {{"x", devices}}, .shardings = {{"arg0", {"x"}}}});
    return must(
               total.compile(Tensor::abstract({DType::F32, {2 * devices, 16}})))
        .executable()
        .steps.size();
  };
  EXPECT_EQ(stepsOn(512), stepsOn(2));
  EXPECT_TRUE(std::ranges::any_of(executable.steps, [](const Step &step) {
    const auto *work = std::get_if<CollectiveStep>(&step.work);
    return work && work->kind == CollectiveStep::Kind::ReduceScatter &&
           step.results[0].strides == std::vector<int64_t>{256};
  }));
}

TEST(ControlFlow, ABranchThatAnExampleSkipsGivesItNoNaN) {
  auto safeRoot = vmap([](const Tensor &x) {
    return cond(x > 0, [&] { return sqrt(x); }, [&] { return x * 3; });
  });
  EXPECT_TENSOR(grad([&](const Tensor &x) { return sum(safeRoot(x)); })(
                    arange(3).astype(DType::F32) * 4 - 4),
                "f32[3]", 3, 3, 0.25);
}

TEST(ControlFlow, AWhileLoopThatStopsTheGradientNeedsNone) {
  auto scaled = [](const Tensor &w) {
    return w * whileLoop([](const Tensor &c) { return c < 5; },
                         [&](const Tensor &c) { return c + stopGradient(w); },
                         zeros({}));
  };
  EXPECT_TENSOR(grad(scaled)(full({}, 2.0)), "f32[]", 6);
}

TEST(Inspection, GradientTapsWorkOnAnyValueAndCountInProgramOrder) {
  std::map<std::string, double> taps;
  auto loss = [](const Tensor &w, const Tensor &x) {
    tapGradient("unused", w * 2);
    return tapGradient("h", tapGradient("h", w * tapGradient("x", x)) * 3);
  };
  must(jit(grad(loss), {.onTap = [&](const std::string &name, const Tensor &v) {
             taps[name] = valuesOf(v)[0];
           }})(Tensor::scalar(2.f), Tensor::scalar(5.f)));
  EXPECT_EQ(taps, (std::map<std::string, double>{{"h.gradient", 3},
                                                 {"h.gradient#2", 1},
                                                 {"unused.gradient", 0},
                                                 {"x.gradient", 6}}));
}

TEST(Inspection, TapsComeOutOfScanRematAndMicrobatches) {
  std::map<std::string, Tensor> taps;
  auto loss = [](const Tensor &scales, const Tensor &x) {
    auto layer = remat([](const Tensor &h, const Tensor &scale) {
      tap("norm", sqrt(sum(h * h) + 9) / scale);
      return tapGradient("h", tap("h", h * scale));
    });
    return sum(fold(layer, x, scales));
  };
  JitOptions options{.mesh = {{"data", 2}},
                     .batch = {{"arg1"}, "data", 2},
                     .onTap = [&](const std::string &name,
                                  const Tensor &value) { taps[name] = value; }};
  must(jit(grad(loss),
           options)(Tensor::from({2.f, 5.f}, {2}),
                    Tensor::from({1.f, 2.f, 3.f, 4.f, 5.f, 6.f}, {6})));
  ASSERT_EQ(taps.size(), 3U);
  EXPECT_THAT(valuesOf(taps["norm"]),
              ElementsAre(5, testing::DoubleNear(std::sqrt(373) / 5, 1e-6)));
  EXPECT_THAT(valuesOf(taps["h"]),
              ElementsAre(2, 4, 6, 8, 10, 12, 10, 20, 30, 40, 50, 60));
  EXPECT_THAT(valuesOf(taps["h.gradient"]),
              ElementsAre(5, 5, 5, 5, 5, 5, 1, 1, 1, 1, 1, 1));
}

TEST(Inspection, CheckFiniteNamesTheFirstOpAndKeepsTheState) {
  int line = __LINE__ + 3;
  auto loss = [](const Tensor &shifts, const Tensor &x) {
    return sum(fold(
        [](const Tensor &h, const Tensor &shift) { return sqrt(h - shift); }, x,
        shifts));
  };
  auto step = jit(grad(loss), {.mesh = {{"data", 2}},
                               .batch = {{"arg1"}, "data", 2},
                               .uneven = Uneven::Pad,
                               .checkFinite = true});
  Tensor x = Tensor::from({9.f, 4.f, 9.f, 9.f, 9.f}, {5}),
         shifts = Tensor::from({0.f, 2.5f}, {2});
  auto with = [&](float second) {
    return errorOf(step(Tensor::from({0.f, second}, {2}), x));
  };
  EXPECT_EQ(with(1), "no error");
  EXPECT_THAT(
      with(2),
      AllOf(HasSubstr("div made an infinity, in the gradient of this line"),
            HasSubstr(absl::StrCat(":", line, ":"))));
  EXPECT_THAT(with(NAN), HasSubstr("the argument 'arg0' holds a NaN"));
  EXPECT_THAT(errorOf(step(std::move(shifts), x)),
              HasSubstr("sqrt made a NaN"));
  EXPECT_TRUE(shifts.ok()); // NOLINT(bugprone-use-after-move)
}

} // namespace
} // namespace weft::test
