// A step cut into microbatches, or spread over devices, gives the whole batch's
// result.

#include "Tensors.h"

namespace weft::test {
namespace {

JitOptions cutInto(int64_t microbatches, int64_t devices = 1) {
  return {.names = {"w", "batch"},
          .mesh = {{"dp", devices}},
          .batch = {{"batch"}, "dp", microbatches},
          .uneven = Uneven::Pad};
}

Tensor counting(int64_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.f);
  return Tensor::from(values, {count});
}

const Tensor one = Tensor::from({1.f}, {1});

int count(const Executable &executable, CollectiveStep::Kind kind,
          bool inLoop) {
  int found = 0;
  for (int64_t i = 0, loopEnd = 0; i < std::ssize(executable.steps); ++i) {
    if (const auto *loop = std::get_if<LoopStep>(&executable.steps[i].work))
      loopEnd = std::max(loopEnd, i + 1 + loop->length);
    const auto *work = std::get_if<CollectiveStep>(&executable.steps[i].work);
    found += work && work->kind == kind && (i < loopEnd) == inLoop;
  }
  return found;
}

TEST(Microbatch, ACountThatDoesNotDivideDropsNoExampleAndCountsNoPadding) {
  auto loss = [](const Tensor &w, const Tensor &x) { return mean(w * x); };
  for (auto [examples, microbatches, devices] :
       {std::array{8, 3, 1}, {5, 1, 4}, {5, 2, 2}, {7, 64, 2}}) {
    auto [value, gradient] =
        must(jit(valueAndGrad(loss),
                 cutInto(microbatches, devices))(one, counting(examples)));
    EXPECT_FLOAT_EQ(valuesOf(value)[0], (examples + 1) / 2.0);
    EXPECT_FLOAT_EQ(valuesOf(gradient)[0], (examples + 1) / 2.0);
  }
}

TEST(Microbatch, AFactorThatNeedsNoExampleCountsOnce) {
  auto fn = [](const Tensor &w, const Tensor &x) {
    return cond(
        sum(w) < 0, [&] { return product(w * x); },
        [] { return full({}, 3.0); });
  };
  EXPECT_THAT(valuesOf(must(jit(fn, cutInto(2))(one, counting(4)))),
              ElementsAre(3));
}

TEST(Microbatch, ALossThatIsNotLinearInItsSumsIsRefused) {
  auto slope =
      grad([](const Tensor &w, const Tensor &x) { return sqrt(mean(w * x)); });
  EXPECT_THAT(errorOf(jit(slope, cutInto(2))(one, counting(4))),
              AllOf(HasSubstr("the gradient of this line needs a statistic"),
                    HasSubstr("make the loss linear")));
}

TEST(Microbatch, TokenCountsMayDifferOrBeZero) {
  auto loss = [](const Tensor &w, const Tensor &c) {
    return sum(w * c) / sum(c > 0);
  };
  Tensor batch =
      Tensor::from({4.f, 0.f, 0.f, 1.f, 1.f, 1.f, 0.f, 0.f, 0.f}, {3, 3});
  for (const JitOptions &options :
       {cutInto(2), cutInto(3), cutInto(1, 2), cutInto(2, 2)}) {
    auto [value, gradient] =
        must(jit(valueAndGrad(remat(loss)), options)(one, batch));
    EXPECT_THAT(valuesOf(value), ElementsAre(1.75));
    EXPECT_THAT(valuesOf(gradient), ElementsAre(1.75));
  }
}

TEST(Microbatch, GradientsAreSummedInF32UnlessThePolicySaysOtherwise) {
  auto slope = grad([](const Tensor &w, const Tensor &x) {
    return sum(w.astype(DType::BF16) * x.astype(DType::BF16));
  });
  Tensor uneven = Tensor::from({256.f, 1.f, 1.f, 1.f}, {4}),
         many = Tensor::from(std::vector(512, 1.f), {512});
  EXPECT_THAT(valuesOf(must(jit(slope, cutInto(1, 4))(one, uneven))),
              ElementsAre(259));
  EXPECT_THAT(valuesOf(must(jit(slope, cutInto(512))(one, many))),
              ElementsAre(512));

  auto narrow = [](int64_t microbatches, int64_t devices) {
    JitOptions options = cutInto(microbatches, devices);
    options.precision.reduction = DType::BF16;
    return jit(grad([](const Tensor &w, const Tensor &x) {
                 return sum(w * expandDims(x, 1));
               }),
               options);
  };
  Tensor pair = Tensor::from({1.f, 1.f}, {2});
  EXPECT_THAT(valuesOf(must(narrow(512, 1)(pair, many))),
              ElementsAre(256, 256));
  Compiled compiled = must(narrow(1, 4).compile(pair, uneven));
  EXPECT_THAT(textReport(compiled.plan()), HasSubstr("all-reduce bf16[2]"));
  EXPECT_THAT(compiled.warnings().at(0).message,
              HasSubstr("summed over devices and microbatches in bf16"));
}

TEST(Microbatch, DropoutMasksDependOnlyOnLayerAndElement) {
  auto masks = [](const Tensor &w, const Tensor &x) {
    Tensors layers;
    for (const Tensor &key : splitKey(randomKey(1), 4))
      layers.push_back(nn::dropout(key, x * w, 0.5));
    return layers;
  };
  Tensor x = Tensor::from(std::vector(128, 1.f), {8, 16});
  Tensors expected = must(jit(masks)(one, x));
  EXPECT_FALSE(isNear(expected[0], expected[1], 0));
  for (int64_t microbatches : {1, 2, 3, 4})
    for (int64_t devices : {1, 2, 4})
      for (size_t i = 0;
           const Tensor &mask :
           must(jit(masks, cutInto(microbatches, devices))(one, x)))
        EXPECT_TRUE(isNear(mask, expected[i++], 0));
}

TEST(Microbatch, RandomValuesNeedNoCommunicationOrWholeTemporary) {
  auto draw = [](const Tensor &key) { return randomUniform(key, {600, 10}); };
  Tensor expected = must(jit(draw)(randomKey(5)));
  for (auto &[devices, spec] : {std::pair<int, PartitionSpec>{2, {"x"}},
                                {2, {none, "x"}},
                                {7, padded({"x"})}}) {
    auto sharded =
        jit(draw, {.mesh = {{"x", devices}}, .shardings = {{"result", spec}}});
    EXPECT_TRUE(isNear(must(sharded(randomKey(5))), expected, 0));
    Summary summary = must(sharded.compile(randomKey(5))).summary();
    EXPECT_EQ(summary.bytesSent, 0);
    EXPECT_LT(summary.arenaBytes, expected.type().bytes());
  }
}

TEST(Microbatch, AStatisticFedBackIsRefusedAtItsOp) {
  int line = __LINE__ + 3;
  auto loss = [](const Tensor &w, const Tensor &x) {
    Tensor h = w * x, centre = mean(h);
    return sum(square(h - centre));
  };
  EXPECT_THAT(errorOf(jit(loss, cutInto(2))(one, counting(4))),
              AllOf(HasSubstr(absl::StrCat(":", line, ":")),
                    HasSubstr("sub needs a statistic of the whole batch")));
  auto pairs = [](const Tensor &w, const Tensor &x) {
    return sum(exp(einsum("i,j->ij", {w * x, w * x})));
  };
  EXPECT_THAT(errorOf(jit(pairs, cutInto(2))(one, counting(4))),
              HasSubstr("dot mixes the examples"));
}

TEST(Microbatch, ReplicasAreReducedOnceAndShardsEachTime) {
  using enum CollectiveStep::Kind;
  for (bool scans : {false, true}) {
    auto loss = [&](const Tensor &w, const Tensor &x) {
      auto layer = [](const Tensor &h, const Tensor &weight) {
        return tanh(matmul(h, weight));
      };
      return sum(scans ? fold(layer, x, w) : layer(x, w));
    };
    auto compileFor = [&](int64_t microbatches) {
      JitOptions options{.names = {"w", "batch"},
                         .mesh = {{"data", 2}, {"fsdp", 2}},
                         .shardings = {{"w", scans ? PartitionSpec{none, "fsdp"}
                                                   : PartitionSpec{"fsdp"}}},
                         .batch = {{"batch"}, {"data", "fsdp"}, microbatches}};
      return must(jit(grad(loss), options)
                      .compile(Tensor::abstract(
                                   {DType::F32,
                                    scans ? Shape{16, 64, 64} : Shape{64, 64}}),
                               Tensor::abstract({DType::F32, {512, 64}})))
          .executable();
    };
    Executable executable = compileFor(8);
    EXPECT_EQ(count(executable, ReduceScatter, true), 1);
    EXPECT_EQ(count(executable, AllReduce, true), 0);
    EXPECT_EQ(count(executable, AllReduce, false), 1);
    EXPECT_EQ(count(executable, AllGather, false) +
                  count(executable, AllToAll, false) +
                  count(executable, AllToAll, true),
              0);
    EXPECT_EQ(compileFor(64).steps.size(), executable.steps.size());
    // The accumulator, and no second stack of gradients beside it.
    EXPECT_LT(compileFor(64).stages[0].arenaBytes,
              scans ? 16 * 32 * 64 * 4 * 3 / 2 + 128 * 64 * 4 : 1 << 17);
  }
}

TEST(Microbatch,
     ThePlannedPeakIsTheAllocatorsAndAPlanOverBudgetNamesItsBuffers) {
  Adam adam({});
  auto train = [&](const TrainState<Tensor> &state, const Tensor &x) {
    return adam.apply(state, grad([&](const Tensor &w) {
                        return sum(tanh(matmul(x, w)));
                      })(state.params));
  };
  Tensor x = Tensor::from(std::vector(size_t(128) * 256, 0.f), {128, 256});
  for (int64_t limit : {0, 400000})
    for (int64_t microbatches : {1, 8}) {
      JitOptions options{.mesh = {{"fsdp", 4}},
                         .shardings = {{"*.params", {"fsdp"}}},
                         .context = Context({.memoryLimit = limit})};
      auto state =
          must(jit([&] { return adam.init(ones({256, 256})); }, options)());
      options.batch = {{"arg1"}, "fsdp", microbatches};
      auto step = jit(train, options);
      Summary plan = must(step.compile(abstractOf(state), x)).summary();
      absl::Status status = step(std::move(state), x).status();
      if (limit == 0)
        EXPECT_EQ(options.context.memoryStats().peakBytes, 4 * plan.peakBytes);
      else
        EXPECT_THAT(errorOf(status),
                    AllOf(HasSubstr("memory limit"),
                          HasSubstr("256.00 KiB for all-gather")));
    }
}

} // namespace
} // namespace weft::test
