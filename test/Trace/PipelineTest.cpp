// A stage axis changes where a step runs, and nothing else.

#include "Tensors.h"

namespace weft::test {
namespace {

using enum PipelineSchedule;

JitOptions staged(int64_t stages, int64_t microbatches,
                  PipelineSchedule schedule = OneForwardOneBackward) {
  return onTarget({.names = {"w", "batch"},
                   .mesh = {{"pp", stages}},
                   .batch = {{"batch"}, {}, microbatches},
                   .pipeline = {"pp", schedule}});
}

Tensor filled(const Shape &shape, float value) {
  return Tensor::from(std::vector(shape.elements(), value), shape);
}

TEST(Pipeline, NoLayerVanishesWhenTheStagesDoNotDivideThem) {
  for (int microbatches : {1, 2})
    for (bool reverse : {false, true}) {
      auto step =
          jit(valueAndGrad([&](const Tensor &biases, const Tensor &x) {
                return mean(fold([](const Tensor &y,
                                    const Tensor &bias) { return y + bias; },
                                 x, biases, {.reverse = reverse}));
              }),
              staged(2, microbatches));
      Tensor biases = filled({7, 64}, 1), x = filled({2, 64}, 0);
      auto [output, gradient] = must(step(biases, x));
      EXPECT_THAT(valuesOf(output), ElementsAre(7));
      EXPECT_THAT(valuesOf(gradient), ::testing::Each(1.0 / 64));
      Plan plan = must(step.compile(biases, x)).plan();
      EXPECT_EQ(toString(plan.find("w")->stages),
                reverse ? "0-2 on stage 1, 3-6 on stage 0"
                        : "0-3 on stage 0, 4-6 on stage 1");
      EXPECT_EQ(gradient.stages(), plan.find("w")->stages);
      EXPECT_THAT(briefReport(plan), AllOf(HasSubstr("round 0 to round 3"),
                                           HasSubstr("round 4 to round 6")));
    }
}

Tensor layer(const Tensor &x, const Tensor &w) { return tanh(matmul(x, w)); }

TEST(Pipeline, WeightsThatAreStackedInTheStepStayOnTheirStages) {
  auto gradient = grad([](const Tensors &w, const Tensor &x) {
    return mean(square(fold(layer, x, stack(w))));
  });
  Tensors weights;
  for (int i = 0; i < 6; ++i)
    weights.push_back(filled({32, 32}, 0.01f * float(i + 1)));
  Tensor x = filled({4, 32}, 1);
  Tensors expected = must(jit(gradient)(weights, x));
  for (int microbatches : {1, 2}) {
    auto step = jit(gradient, staged(3, microbatches));
    Tensors actual = must(step(weights, x));
    Plan plan = must(step.compile(weights, x)).plan();
    for (int i = 0; i < 6; ++i) {
      EXPECT_TRUE(isNear(actual[i], expected[i], 1e-5));
      std::string stage = absl::StrCat("stage ", i / 2);
      EXPECT_EQ(toString(plan.find(absl::StrCat("w.", i))->stages), stage);
      EXPECT_EQ(toString(actual[i].stages()), stage);
    }
  }
}

TEST(Pipeline, EachLayerOfAScanMayAddToTheLoss) {
  for (bool carries : {false, true}) {
    auto gradient = grad([&](const Tensor &w, const Tensor &x) {
      auto [last, terms] = scan(
          [](const Tensors &carry, const Tensor &own) {
            Tensor y = layer(carry[0], own), term = mean(square(y));
            return std::pair(Tensors{y, carry[1] + term}, term);
          },
          Tensors{x, zeros({})}, w);
      return mean(last[0]) + (carries ? last[1] : sum(terms));
    });
    Tensor w = filled({4, 8, 8}, 0.1),
           x = must(jit([] { return randomNormal(randomKey(0), {6, 8}); })());
    for (int stages : {1, 2})
      EXPECT_TRUE(isNear(must(jit(gradient, staged(stages, 3))(w, x)),
                         must(jit(gradient)(w, x)), 1e-5));
  }
}

TEST(Pipeline, ANewStackIsSpreadOverTheStages) {
  auto create = [] {
    return Tensors{randomNormal(randomKey(0), {8, 256, 256}),
                   zeros({8, 256, 256})};
  };
  auto init = jit(create, onTarget({.mesh = {{"stage", 4}}}));
  Tensors actual = must(init()), expected = must(jit(create, onTarget({}))());
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(isNear(actual[i], expected[i], 0));
    EXPECT_EQ(actual[i].stages().parts.size(), 4);
  }
  EXPECT_LT(must(init.compile()).summary().peakBytes,
            actual[0].type().bytes() * 6 / 10);
}

TEST(Pipeline, AStageWithoutWeightsDrawsAWarning) {
  auto step = jit(
      grad([](const Tensor &w, const Tensor &x) {
        return mean(fold([&](const Tensor &y,
                             const Tensor &i) { return layer(y, take(w, i)); },
                         x, arange(8)));
      }),
      staged(2, 2));
  Compiled compiled =
      must(step.compile(Tensor::abstract({DType::F32, {8, 256, 256}}),
                        Tensor::abstract({DType::F32, {4096, 256}})));
  ASSERT_EQ(compiled.warnings().size(), 1);
  EXPECT_EQ(compiled.warnings()[0].message,
            "1 of 2 stages hold none of the 2.00 MiB of parameters");
}

TEST(Pipeline, GradientsAreNotRescaled) {
  for (int stages : {1, 2})
    for (int microbatches : {1, 2, 4})
      for (bool sums : {false, true}) {
        auto loss = [&](const Tensors &w, const Tensor &x) {
          Tensor y = w[0] * x;
          endStage();
          return sums ? sum(w[1] * y) : mean(w[1] * y);
        };
        Tensors gradients = must(jit(grad(loss), staged(stages, microbatches))(
            Tensors(2, filled({}, 1)), filled({8}, 1)));
        for (const Tensor &gradient : gradients)
          EXPECT_THAT(valuesOf(gradient), ElementsAre(sums ? 8 : 1));
      }
}

TEST(Pipeline, TheGlobalNormCountsEveryStageAndNoReplica) {
  for (int microbatches : {1, 2}) {
    JitOptions options = staged(2, microbatches);
    options.mesh = {{"pp", 2}, {"tp", 2}};
    auto step = jit(
        [](const Tensors &weights, const Tensor &x) {
          auto [loss, gradients] = valueAndGrad([&](const Tensors &w) {
            Tensor y = w[0] * x * 3;
            endStage();
            return mean(y + w[1] * 4);
          })(weights);
          return std::pair(clipByGlobalNorm(gradients, 1), loss);
        },
        options);
    Tensors weights(2, filled({}, 1));
    auto [clipped, norm] = must(step(weights, filled({2}, 1))).first;
    EXPECT_THAT(valuesOf(norm), ElementsAre(5));
    EXPECT_FLOAT_EQ(valuesOf(clipped[0])[0], 0.6);
    EXPECT_FLOAT_EQ(valuesOf(clipped[1])[0], 0.8);
    Plan plan = must(step.compile(weights, filled({2}, 1))).plan();
    EXPECT_EQ(toString(plan.find("w.0")->stages), "stage 0");
    EXPECT_EQ(toString(plan.find("w.1")->stages), "stage 1");
  }
}

TEST(Pipeline, TiedEmbeddingsStayTied) {
  for (int examples : {1, 2}) {
    auto step = jit(
        [](const Tensor &table, const Tensor &tokens) {
          auto [loss, gradient] = valueAndGrad([&](const Tensor &e) {
            Tensor x = take(e, tokens, 0);
            endStage();
            return sum(einsum("be,ve->bv", {x, e})) / tokens.shape()[0];
          })(table);
          return std::tuple(table - 0.1 * gradient, loss, gradient,
                            globalNorm(gradient));
        },
        staged(2, examples));
    auto [next, loss, gradient, norm] =
        must(step(Tensor::from({1.f, 2.f}, {2, 1}),
                  Tensor::from(std::vector(examples, 0), {examples})));
    EXPECT_THAT(valuesOf(loss), ElementsAre(3));
    EXPECT_THAT(valuesOf(gradient), ElementsAre(4, 1));
    EXPECT_NEAR(valuesOf(norm)[0], 4.1231, 1e-4);
    EXPECT_TRUE(isNear(next, Tensor::from({0.6f, 1.9f}, {2, 1}), 1e-6));
    // There is one copy, so none can differ, and it is saved once.
    EXPECT_EQ(must(next.shards()).size(), 1);
  }
}

/// Four layers, of which the last also reads a value and a mask from the first.
Tensors skipping(const Tensors &inputs) {
  auto [loss, gradients] = valueAndGrad([&](const Tensors &w) {
    Tensor skip = tanh(matmul(inputs[0], w[0])),
           mask = (matmul(skip, w[0]) > 0).astype(DType::I32), x = skip;
    for (int layer = 1; layer < 4; ++layer) {
      endStage();
      x = tanh(matmul(x, w[layer]));
    }
    return sum(square(x * mask + skip));
  })(Tensors(inputs.begin() + 1, inputs.end()));
  gradients.push_back(loss);
  return gradients;
}

Tensors skippingInputs(int64_t examples) {
  std::mt19937 random(0);
  Tensors inputs = {randomTensor(random, {DType::F32, {examples, 16}})};
  for (int layer = 0; layer < 4; ++layer)
    inputs.push_back(randomTensor(random, {DType::F32, {16, 16}}, -0.4, 0.4));
  return inputs;
}

JitOptions skippingOptions(int64_t microbatches,
                           PipelineSchedule schedule = OneForwardOneBackward) {
  return {.mesh = {{"stage", 4}},
          .batch = {{"arg0.0"}, {}, microbatches},
          .pipeline = {.schedule = schedule}};
}

TEST(Pipeline, AStageHoldsNoMoreMicrobatchesThanThereAreStagesFromItOn) {
  for (int64_t count : {1, 2, 8})
    for (PipelineSchedule schedule : {OneForwardOneBackward, GPipe}) {
      JitOptions options = skippingOptions(count, schedule);
      expectMatchesReference(skipping, skippingInputs(2 * count), 1e-5,
                             options);
      Plan plan =
          must(jit(skipping, options).compile(skippingInputs(2 * count)))
              .plan();
      for (int stage = 0; stage < 4; ++stage) {
        int64_t limit = schedule == GPipe ? count
                                          : std::min<int64_t>(count, 4 - stage),
                slots = 1;
        EXPECT_EQ(plan.stages[stage].microbatchesHeld, limit);
        const Stage &own = plan.executable->stages[stage];
        for (int64_t i = own.firstStep; i < own.endStep; ++i)
          for (const BufferRef &buffer : plan.executable->steps[i].results)
            slots = std::max(slots, buffer.slots);
        EXPECT_EQ(slots, limit) << "stage " << stage << " of " << count;
      }
    }
}

TEST(Pipeline, MoreMicrobatchesAddNoSteps) {
  auto compileFor = [](int64_t count) {
    return must(jit(skipping, skippingOptions(count))
                    .compile(skippingInputs(2 * count)))
        .executable();
  };
  Executable few = compileFor(8), many = compileFor(512);
  EXPECT_EQ(many.steps.size(), few.steps.size());
  EXPECT_EQ(many.code.kernels.size(), few.code.kernels.size());
  EXPECT_EQ(many.stages[1].arenaBytes, few.stages[1].arenaBytes);
}

TEST(Pipeline, DropoutDoesNotDependOnStagesOrMicrobatches) {
  auto masks = [](const Tensors &w, const Tensor &x) {
    Tensors all;
    Tensor y = x;
    for (int layer = 0; layer < 4; ++layer) {
      y = all.emplace_back(nn::dropout(foldIn(randomKey(7), layer),
                                       (y * 0 + x) * w[layer], 0.5));
      endStage();
    }
    return all;
  };
  auto run = [&](int stages, int microbatches) {
    return must(jit(masks, staged(stages, microbatches))(
        Tensors(4, filled({16}, 1)), filled({8, 16}, 1)));
  };
  Tensors expected = run(1, 1);
  std::vector<double> first = valuesOf(expected[0]);
  EXPECT_NE(first, valuesOf(expected[1]));
  EXPECT_FALSE(
      std::equal(first.begin(), first.begin() + 16, first.begin() + 16));
  for (int stages : {1, 2, 4})
    for (int microbatches : {1, 2, 4})
      for (int layer = 0; const Tensor &mask : run(stages, microbatches))
        EXPECT_TRUE(isNear(mask, expected[layer++], 0));
}

/// What the first stage sends: for one microbatch, and once a step.
std::pair<int64_t, int64_t> sentByFirstStage(const Executable &executable) {
  std::pair<int64_t, int64_t> bytes;
  for (const ScheduleTask &turn : executable.stages[0].turns)
    if (isExchange(executable, turn) && turn.microbatch <= 0)
      (turn.microbatch == 0 ? bytes.first : bytes.second) +=
          bytesSent(executable.steps[turn.first]);
  return bytes;
}

TEST(Pipeline, WhatIsCheaperToComputeAgainIsNotSent) {
  auto fn = [](const Tensors &in) {
    // A bias from a small table, and a mask from the examples.
    Tensor bias = take(in[1], arange(4096) % 4, 0), mask = in[0] > 0;
    Tensor x = sum(where(mask, in[0] * in[2] + bias, 0), 1, KeepDims::Yes);
    endStage();
    return Tensors{sum(where(mask, x * in[3] + bias, 0))};
  };
  std::mt19937 random(0);
  Tensors inputs;
  for (const Shape &shape : {Shape{8, 4096}, {4}, {4096}, {4096}})
    inputs.push_back(randomTensor(random, {DType::F32, shape}));
  JitOptions options{.mesh = {{"stage", 2}}, .batch = {{"arg0.0"}, {}, 2}};
  expectMatchesReference(fn, inputs, 1e-5, options, 1000);
  EXPECT_EQ(
      sentByFirstStage(must(jit(fn, options).compile(inputs)).executable()),
      (std::pair<int64_t, int64_t>(16, 16)));
}

TEST(Pipeline, AWeightThatEveryRoundOfAScanReadsIsSummedOnceAStep) {
  auto fn = [](const Tensors &in) {
    return grad([&](const Tensors &w) {
      // An activation that every round reads is summed within its microbatch.
      Tensor context = tanh(in[0] * w[2]);
      auto layer = [&](const Tensor &x, const Tensor &bias) {
        endStage({2});
        return tanh(matmul(x, w[0]) + bias) * context;
      };
      return sum(fold(layer, in[0], w[1]));
    })(Tensors(in.begin() + 1, in.end()));
  };
  std::mt19937 random(0);
  Tensors inputs;
  for (const Shape &shape : {Shape{8, 64}, {64, 64}, {5, 64}, {64}})
    inputs.push_back(randomTensor(random, {DType::F32, shape}));
  JitOptions options{.mesh = {{"stage", 2}}, .batch = {{"arg0.0"}, {}, 4}};
  expectMatchesReference(fn, inputs, 1e-5, options);
  Executable executable = must(jit(fn, options).compile(inputs)).executable();
  EXPECT_EQ(toString(executable.inputs[2].stages),
            "0-1 on stage 0, 2-4 on stage 1");
  for (const ScheduleTask &turn : executable.stages[1].turns)
    if (isExchange(executable, turn) && turn.microbatch >= 0)
      EXPECT_LE(bytesSent(executable.steps[turn.first]), 2 * 2 * 64 * 4);
}

TEST(Pipeline, PerDeviceCodeMapsOverTheOtherAxes) {
  auto fn = [](const Tensors &in) {
    return grad([&](const Tensors &w) {
      Tensor x = in[0];
      for (const Tensor &weight : w)
        x = shardMap(
            [](const Tensor &a, const Tensor &b) {
              return tanh(allReduce(matmul(a, b), "tensor"));
            },
            {.shardings = {{"arg0", {none, "tensor"}}, {"arg1", {"tensor"}}}})(
            x, weight);
      return sum(x);
    })(Tensors(in.begin() + 1, in.end()));
  };
  expectMatchesReference(
      fn, skippingInputs(4), 1e-5,
      {.mesh = {{"stage", 2}, {"tensor", 2}}, .batch = {{"arg0.0"}, {}, 2}});
}

TEST(Pipeline, AnOverflowOnOneStageSkipsTheUpdateOnAll) {
  Optimizer optimizer =
      dynamicLossScaling(Sgd({.learningRate = 0.5}), {.initial = 4});
  auto step = jit(
      [&](const TrainState<Tensors> &state, const Tensor &x) {
        return optimizer.apply(state, grad([&](const Tensors &w) {
                                 Tensor y = sqrt(w[0] * x);
                                 endStage();
                                 return mean(y + w[1]) *
                                        lossScale(state.optimizer);
                               })(state.params));
      },
      staged(2, 2));
  auto state =
      must(jit([&] { return optimizer.init(Tensors(2, ones({4}))); })());
  // The root's slope at zero is infinite.
  state = must(step(std::move(state), filled({2, 4}, 0)));
  EXPECT_THAT(valuesOf(state.params[1]), ::testing::Each(1));
  EXPECT_THAT(valuesOf(lossScale(state.optimizer)), ElementsAre(2));
  state = must(step(std::move(state), filled({2, 4}, 1)));
  EXPECT_THAT(valuesOf(state.params[0]), ::testing::Each(1 - 0.5 / 8));
  EXPECT_THAT(valuesOf(state.params[1]), ::testing::Each(1 - 0.5 / 4));
}

TEST(Pipeline, ThePlannedMemoryIsWhatEachStageTakes) {
  JitOptions options = skippingOptions(4);
  options.context = Context(ContextOptions());
  auto step = jit(skipping, options);
  Tensors inputs = skippingInputs(64), results = must(step(inputs));
  int64_t planned = 0;
  for (const Plan::StageLoad &stage : must(step.compile(inputs)).plan().stages)
    planned += stage.summary.peakBytes;
  EXPECT_EQ(options.context.memoryStats().peakBytes, planned);
}

TEST(Pipeline, ASavedExecutableRunsAndOneThatWouldHangIsRefused) {
  Tensors inputs = skippingInputs(8);
  auto step = jit(skipping, skippingOptions(4));
  Executable good =
      must(deserialize(serialize(must(step.compile(inputs)).executable())));
  NamedTensors named;
  for (size_t i = 0; i < inputs.size(); ++i)
    named[good.inputs[i].name] = must(inputs[i].toHost());
  EXPECT_EQ(must(runNamed(Context().runtime(), good, named)).at("result.2"),
            must(must(step(inputs))[2].toHost()));

  // With buffered sends this order would still finish: the first stage takes a
  // gradient only after a send that the second takes only after sending it.
  Executable bad = good;
  for (Stage &stage : bad.stages)
    for (ScheduleTask &turn : stage.turns)
      turn.tick = -1;
  for (Stage &stage : bad.stages)
    for (size_t i = 1; i < stage.turns.size(); ++i)
      if (std::holds_alternative<ReceiveStep>(
              bad.steps[stage.turns[i - 1].first].work) &&
          std::holds_alternative<SendStep>(
              bad.steps[stage.turns[i].first].work))
        std::swap(stage.turns[i - 1], stage.turns[i]);
  EXPECT_THAT(errorOf(checkExchanges(bad)), HasSubstr("which is never"));
  EXPECT_THAT(errorOf(deserialize(serialize(bad))),
              HasSubstr("inconsistent in the message from stage"));

  bad = good;
  for (Step &each : bad.steps)
    if (std::holds_alternative<ReceiveStep>(each.work))
      each.results[0].bytes -= 4;
  EXPECT_THAT(errorOf(checkExchanges(bad)),
              HasSubstr("meets another's receive"));
}

TEST(Pipeline, TheReportsDrawTheSchedule) {
  Plan plan =
      must(jit(skipping, skippingOptions(4))
               .plan(must(Topology::named("a100-4")), skippingInputs(8)));
  EXPECT_THAT(textReport(plan),
              AllOf(HasSubstr("1f1b, 4 microbatches"),
                    HasSubstr("predicted idle"),
                    ::testing::ContainsRegex("3 +=\\.+F+B+\\.+f+b+"),
                    HasSubstr("send 256 bytes to stage 1")));
  EXPECT_THAT(htmlReport(plan), AllOf(HasSubstr("Predicted schedule"),
                                      HasSubstr(">stage 3</text>")));
  EXPECT_THAT(jsonReport(plan), HasSubstr("\"microbatches_held\": 3"));
  for (const Plan::StageLoad &stage : plan.stages) {
    EXPECT_GT(stage.idleShare, 0.2);
    EXPECT_LT(stage.idleShare, 1);
  }
}

TEST(Pipeline, MisuseIsRefusedAtItsLine) {
  auto errorFor = [](const std::function<Tensor(Tensor, Tensor)> &fn,
                     const JitOptions &options) {
    return errorOf(
        jit(fn, options).compile(filled({4, 4}, 1), filled({4, 4}, 1)));
  };
  auto once = [](const Tensor &w, const Tensor &x) {
    endStage();
    return w * x;
  };
  EXPECT_THAT(
      errorFor(once, staged(3, 2)),
      AllOf(HasSubstr("PipelineTest.cpp"),
            HasSubstr("3 stages need 2 boundaries, but endStage marks 1")));
  EXPECT_THAT(errorFor(remat(once), staged(2, 2)),
              HasSubstr("a stage cannot end inside this remat"));
  EXPECT_THAT(errorFor(
                  [](const Tensor &w, const Tensor &x) {
                    return fold(
                        [](const Tensor &y, const Tensor &row) {
                          endStage({5});
                          return y * row;
                        },
                        x, w);
                  },
                  staged(2, 2)),
              HasSubstr("after 1 to 4 iterations"));
  EXPECT_THAT(errorFor([](const Tensor &w,
                          const Tensor &x) { return constrain(w * x, {"pp"}); },
                       staged(2, 2)),
              HasSubstr("uses 'pp', which is the pipeline's axis"));
  JitOptions options = staged(2, 2, Interleaved);
  options.pipeline.chunksPerStage = 0;
  EXPECT_THAT(errorFor(once, options), HasSubstr("found 2 stages of 0"));
  EXPECT_THAT(errorFor(once, staged(2, 5000)),
              HasSubstr("at most 4096 microbatches"));
  options = staged(2, 2);
  options.shardings = {{"w", {"pp"}}};
  EXPECT_THAT(errorFor(once, options),
              HasSubstr("the sharding of 'w' uses 'pp'"));
  options.pipeline.axis = "";
  EXPECT_EQ(errorFor(once, options), "no error");
}

} // namespace
} // namespace weft::test
