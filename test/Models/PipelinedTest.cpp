// The ready-made models on a stage axis, unchanged.

#include "Models/History.h"
#include "Scratch.h"

namespace weft::test {
namespace {

using namespace models;
using enum PipelineSchedule;

Recipe small(Design design, int64_t layers) {
  Recipe recipe{design, {layers, 16, 2, 2, 8, 32, 96, 16, true, 0.1}, 16, 16};
  recipe.warmup = 0;
  recipe.learningRate = 3e-3;
  return recipe;
}

Plan planOf(const Recipe &recipe, const JitOptions &options,
            const std::string &topology) {
  Trainer trainer = must(Trainer::create(recipe, options));
  return must(trainer.step.plan(must(Topology::named(topology)),
                                must(trainer.init.evalShape()),
                                trainer.abstractBatch()));
}

using Pipelined = ::testing::TestWithParam<Design>;

/// T5 has dropout, a shared bias and a shared encoding; both tie their
/// embeddings.
TEST_P(Pipelined, EveryCountAndScheduleGivesTheOneDeviceResult) {
  Recipe recipe = small(GetParam(), GetParam() == Design::T5 ? 2 : 4);
  History one = train(recipe, {}, 10);
  for (int stages : {2, 3, 4})
    for (int place = 0; int microbatches : {1, 3, 8}) {
      ++place;
      for (PipelineSchedule schedule :
           {OneForwardOneBackward, GPipe, Interleaved, ZeroBubble}) {
        // A third of the grid still holds every pair of two of its choices.
        if (cases(1) == 1 && (stages + place + int(schedule)) % 3 != 0)
          continue;
        JitOptions options = optionsFor(absl::StrCat("stage=", stages));
        options.pipeline.schedule = schedule;
        recipe.microbatches = microbatches;
        SCOPED_TRACE(absl::StrCat(stages, " stages, ", microbatches,
                                  " microbatches, ", toString(schedule)));
        expectSame(train(recipe, options, 10), one, 1e-4);
      }
    }
  for (auto [mesh, schedule, microbatches] :
       {std::tuple("stage=2,data=2,tensor=2", OneForwardOneBackward, 3),
        {"data=2,stage=3,tensor=2", Interleaved, 8},
        {"fsdp=2,stage=2,tensor=2", ZeroBubble, 4},
        {"data=2,tensor=2,stage=4", GPipe, 1}}) {
    SCOPED_TRACE(mesh);
    JitOptions options = optionsFor(mesh);
    options.pipeline.schedule = schedule;
    recipe.microbatches = microbatches;
    expectSame(train(recipe, options, 10), one, 1e-4);
  }
}
INSTANTIATE_TEST_SUITE_P(, Pipelined,
                         ::testing::Values(Design::T5, Design::Gpt2));

TEST(PipelinedModel, EveryDesignMatchesWithRematAdafactorAndShardedWeights) {
  for (Design design : {Design::GptNeo, Design::GptJ, Design::Llama,
                        Design::MaxText, Design::T5}) {
    SCOPED_TRACE(int(design));
    Recipe recipe = small(design, 3);
    recipe.method = design == Design::Llama ? Recipe::Method::AdamW
                                            : Recipe::Method::Adafactor;
    recipe.updateEvery = 2;
    History plain = train(recipe, {}, 4);
    recipe.microbatches = 4;
    recipe.model.remat = true;
    JitOptions options = optionsFor("stage=2,fsdp=2,seq=2", Uneven::Pad);
    options.optimizerState.axes = "seq";
    expectSame(train(recipe, options, 4), plain, 1e-4);
  }
}

TEST(PipelinedModel, VerifyAndCheckFiniteStillWork) {
  for (Design design : {Design::MaxText, Design::T5}) {
    Recipe recipe = small(design, design == Design::T5 ? 1 : 3);
    recipe.microbatches = 3;
    History plain = train(recipe, {}, 2);
    for (auto check : {&JitOptions::verify, &JitOptions::checkFinite}) {
      JitOptions options = optionsFor("stage=2,tensor=2");
      options.*check = true;
      expectSame(train(recipe, options, 2), plain, 1e-4);
    }
  }
}

TEST(PipelinedModel, AStageHoldsOnlyItsOwnWeightsAndState) {
  for (Design design : {Design::Gpt2, Design::MaxText, Design::T5})
    for (int microbatches : {1, 4}) {
      SCOPED_TRACE(absl::StrCat(int(design), ", ", microbatches));
      Recipe recipe = small(design, 6);
      recipe.microbatches = microbatches;
      Trainer trainer = must(Trainer::create(recipe, optionsFor("stage=3")));
      Corpus corpus = Corpus::synthetic(1 << 12, 64);
      Trainer::State state =
          must(trainer.step(must(trainer.init()),
                            must(trainer.batchAt(corpus, 0))))
              .state;
      std::array<int64_t, 3> held{};
      int64_t total = 0;
      for (const auto &[path, weight] : state.params) {
        total += weight.type().bytes();
        for (const Shard &shard : must(weight.shards()))
          held[shard.device] += shard.data.type().bytes();
        for (const char *moment : {"1.mean.", "1.meanSquare."})
          EXPECT_EQ(toString(state.optimizer.at(moment + path).stages()),
                    toString(weight.stages()))
              << path;
      }
      EXPECT_EQ(held[0] + held[1] + held[2], total);
      EXPECT_LT(std::ranges::max(held), total * 6 / 10);
      EXPECT_GT(std::ranges::min(held), total / 10);
    }
}

TEST(PipelinedModel, EvaluatesAndSamplesWhereTheWeightsLie) {
  for (Design design : {Design::Gpt2, Design::MaxText}) {
    Recipe recipe = small(design, 5);
    recipe.microbatches = 4;
    Corpus corpus = Corpus::synthetic(1 << 12, 64);
    Trainer plain = must(Trainer::create(recipe, {})),
            staged =
                must(Trainer::create(recipe, optionsFor("stage=2,data=2")));
    TokenBatch batch = must(plain.batchAt(corpus, 0));
    Trainer::State expected = must(plain.step(must(plain.init()), batch)).state,
                   actual = must(staged.step(must(staged.init()), batch)).state;
    EXPECT_NEAR(must(staged.evaluate(actual, corpus)),
                must(plain.evaluate(expected, corpus)), 1e-4);
    EXPECT_EQ(must(staged.sample(actual, {1, 2}, 8, 64)),
              must(plain.sample(expected, {1, 2}, 8, 64)));
    Compiled check = must(staged.isFinite.compile(actual));
    for (const auto &[path, weight] : actual.params)
      EXPECT_EQ(check.plan().find("state.params." + path)->stages,
                weight.stages())
          << path;
    // Only the running verdict moves, which is one byte.
    EXPECT_LE(check.summary().bytesSent, treeLeaves(actual).size());
  }
}

TEST(PipelinedModel, ACheckpointMovesBetweenPipelinedAndPlainRuns) {
  for (Design design : {Design::Gpt2, Design::MaxText}) {
    Recipe recipe = small(design, 7);
    recipe.microbatches = 4;
    History one = train(recipe, {}, 4);
    Corpus corpus = Corpus::synthetic(1 << 14, 64);
    Scratch folder;
    Checkpoints checkpoints(folder.path);
    for (int step = 0; const char *mesh :
                       {"stage=2,tensor=2", "", "stage=3", "fsdp=2,stage=2"}) {
      JitOptions options = optionsFor(mesh);
      options.pipeline.schedule = step == 2 ? Interleaved : GPipe;
      Trainer trainer = must(Trainer::create(recipe, options));
      Trainer::State state =
          step == 0
              ? must(trainer.init())
              : must(checkpoints.restore(must(trainer.init.evalShape()))).tree;
      auto result = must(
          trainer.step(std::move(state), must(trainer.batchAt(corpus, step))));
      EXPECT_TRUE(isNear(result.loss, one.losses[step], 1e-4)) << mesh;
      ASSERT_EQ(errorOf(checkpoints.save(++step, result.state)), "no error");
      ASSERT_EQ(errorOf(checkpoints.wait()), "no error");
    }
  }
}

TEST(PipelinedModel, T5SendsOnlyActivationsForEachMicrobatch) {
  Recipe recipe = small(Design::T5, 2);
  recipe.microbatches = 4;
  auto sentAt = [&](int64_t vocabulary) {
    recipe.model.vocabulary = vocabulary;
    Trainer trainer = must(Trainer::create(recipe, optionsFor("stage=2")));
    Executable step = must(trainer.step.compile(must(trainer.init.evalShape()),
                                                trainer.abstractBatch()))
                          .executable();
    std::array<int64_t, 2> bytes{};
    for (const Stage &stage : step.stages)
      for (const ScheduleTask &turn : stage.turns)
        if (isExchange(step, turn))
          bytes[turn.microbatch >= 0] += bytesSent(step.steps[turn.first]);
    return bytes;
  };
  // The table goes to the last stage, and one gradient of it comes back.
  constexpr int64_t Table = int64_t(300) * 16 * 4;
  auto [once, repeated] = sentAt(300);
  EXPECT_GE(once, 2 * Table);
  EXPECT_LT(once, 2 * Table + 4096);
  EXPECT_LT(repeated, 2 * Table * 2);
}

TEST(PipelinedModel, T5ElevenBillionFitsInBalancedStages) {
  Recipe recipe = must(preset("t5-11b"));
  recipe.batch = 64;
  recipe.microbatches = 16;
  Plan plan = planOf(recipe, optionsFor("stage=4,tensor=8"), "a100-32");
  EXPECT_EQ(errorOf(plan.checkFits()), "no error");
  double slowest = 0, mean = 0;
  for (const Plan::StageLoad &stage : plan.stages) {
    slowest = std::max(slowest, 1 - stage.idleShare);
    mean += (1 - stage.idleShare) / 4;
  }
  EXPECT_LT(slowest, 1.15 * mean);
}

TEST(PipelinedModel, DelayedWeightGradientsHalveTheBubble) {
  Recipe recipe = must(preset("llama3-8b"));
  recipe.length = 2048;
  recipe.batch = recipe.microbatches = 8;
  JitOptions options = optionsFor("stage=4");
  Plan usual = planOf(recipe, options, "h200-4");
  options.pipeline.schedule = ZeroBubble;
  Plan delayed = planOf(recipe, options, "h200-4");
  auto idleSeconds = [](const Plan &plan) {
    double idle = 0;
    for (const Plan::StageLoad &stage : plan.stages)
      idle += stage.idleShare * plan.prediction->seconds;
    return idle;
  };
  EXPECT_LT(idleSeconds(delayed), idleSeconds(usual) / 2);
  EXPECT_LT(delayed.summary.peakBytes, usual.summary.peakBytes * 11 / 10);
}

TEST(PipelinedModel, StagesGiveUpBalanceToFit) {
  Recipe recipe{
      Design::Llama, {16, 1024, 8, 8, 128, 4096, 256, 2048}, 16, 2048, 16};
  Trainer trainer = must(Trainer::create(recipe, optionsFor("stage=4")));
  Topology topology = must(Topology::named("a100-4"));
  auto plan = [&] {
    return must(trainer.step.plan(topology, must(trainer.init.evalShape()),
                                  trainer.abstractBatch()));
  };
  Plan roomy = plan();
  topology.chip.memoryBytes =
      topology.chip.reservedBytes + roomy.summary.peakBytes * 88 / 100;
  Plan tight = plan();
  EXPECT_EQ(errorOf(tight.checkFits()), "no error");
  EXPECT_LT(tight.stages[0].weightBytes, roomy.stages[0].weightBytes);

  JitOptions options = optionsFor("stage=4");
  options.pipeline.machine = topology;
  Trainer placed = must(Trainer::create(recipe, options));
  Executable step = must(placed.step.compile(must(placed.init.evalShape()),
                                             placed.abstractBatch()))
                        .executable();
  for (int stage = 0; stage < 4; ++stage)
    EXPECT_EQ(step.stages[stage].layers,
              tight.executable->stages[stage].layers);
}

} // namespace
} // namespace weft::test
