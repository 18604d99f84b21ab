// Each design's training on each kind of mesh: its values, and what it
// communicates.

#include "weft/Models/Trainer.h"
#include "Tensors.h"

namespace weft::test {
namespace {

using namespace models;
using Kind = CollectiveStep::Kind;

JitOptions optionsFor(const std::string &mesh, Uneven uneven = Uneven::Reject) {
  return must(withStandardAxes({.mesh = must(Mesh::parse(mesh)),
                                .uneven = uneven,
                                .warnings = Warnings::AreErrors}));
}

struct History {
  std::vector<Tensor> losses, norms;
  Weights firstGradients;
};

History train(const Recipe &recipe, JitOptions options, int steps) {
  Corpus corpus = Corpus::synthetic(1 << 14, 64);
  Trainer trainer = must(Trainer::create(recipe, options));
  Trainer::State state = must(trainer.init());

  History history;
  options.names = {"model", "batch"};
  options.batch = {{"batch"}, options.batch.axes, recipe.microbatches};
  auto loss = [&](const Weights &model, const TokenBatch &batch) {
    return trainer.loss(model, batch, randomKey(1));
  };
  history.firstGradients = must(
      jit(grad(loss), options)(state.params, must(trainer.batchAt(corpus, 0))));
  for (int step = 0; step < steps; ++step) {
    auto result = must(
        trainer.step(std::move(state), must(trainer.batchAt(corpus, step))));
    state = std::move(result.state);
    history.losses.push_back(result.loss);
    history.norms.push_back(result.gradientNorm);
  }
  EXPECT_LE(trainer.step.compileCount(), 1);
  for (const auto &[path, leaf] : treeLeaves(state))
    EXPECT_TRUE(replicasAgree(leaf)) << path;
  return history;
}

void expectSame(const History &actual, const History &expected,
                double tolerance) {
  for (size_t step = 0; step < expected.losses.size(); ++step) {
    EXPECT_TRUE(isNear(actual.losses[step], expected.losses[step], tolerance))
        << "step " << step;
    EXPECT_TRUE(isNear(actual.norms[step], expected.norms[step], tolerance))
        << "step " << step;
  }
  double largest = 0;
  for (const auto &[path, gradient] : expected.firstGradients)
    for (double value : valuesOf(gradient))
      largest = std::max(largest, std::abs(value));
  for (const auto &[path, gradient] : expected.firstGradients)
    EXPECT_TRUE(
        isNear(actual.firstGradients.at(path), gradient, tolerance, largest))
        << path;
}

TEST(Trainer, EveryMeshGivesTheOneDeviceResult) {
  Recipe recipe = must(preset("gpt-mini"));
  History one = train(recipe, {}, 10);
  for (const char *mesh :
       {"data=4", "fsdp=4", "tensor=4", "data=2,fsdp=2,tensor=2"}) {
    SCOPED_TRACE(mesh);
    expectSame(train(recipe, optionsFor(mesh), 10), one, 1e-4);
  }
  expectSame(train(recipe, optionsFor("fsdp=3", Uneven::Pad), 10), one, 1e-4);
}

constexpr std::array Designs = {Design::Gpt2,  Design::GptNeo,  Design::GptJ,
                                Design::Llama, Design::MaxText, Design::T5};

TEST(Trainer, EveryDesignMatchesOneDeviceWithMicrobatchesRematAndDropout) {
  for (Design design : Designs) {
    SCOPED_TRACE(int(design));
    Recipe recipe{design,
                  {2, 32, 4, 2, 8, 64, 96, 300, true, 0.1},
                  20,
                  design == Design::GptNeo ? 300 : 24};
    recipe.warmup = 0;
    recipe.zLoss = 1e-4;
    History plain = train(recipe, {}, 10);
    recipe.microbatches = 3;
    recipe.model.remat = true;
    expectSame(train(recipe, optionsFor("data=2,fsdp=2,tensor=2"), 10), plain,
               1e-4);
  }
}

TEST(Trainer, PaddingEverywhereMatchesTheReference) {
  for (Design design : {Design::Gpt2, Design::MaxText}) {
    Recipe recipe{.design = design,
                  .model = {2, 18, 6, 2, 3, 25, 67, 9, true, 0.2},
                  .batch = 9,
                  .length = 7,
                  .microbatches = 2,
                  .warmup = 0};
    History reference = train(recipe, {.engine = Engine::Reference}, 3);
    for (const char *mesh : {"data=2,tensor=4", "fsdp=4,tensor=3"}) {
      SCOPED_TRACE(mesh);
      expectSame(train(recipe, optionsFor(mesh, Uneven::Pad), 3), reference,
                 1e-4);
    }
  }
}

TEST(Trainer, BFloat16FollowsF32) {
  Recipe recipe = must(preset("gpt-mini"));
  History exact = train(recipe, {}, 3);
  recipe.model.precision.compute = DType::BF16;
  expectSame(train(recipe, optionsFor("fsdp=2,tensor=2"), 3), exact, 2e-2);
}

Executable compileStep(const Recipe &recipe, const std::string &mesh) {
  Trainer trainer = must(Trainer::create(recipe, optionsFor(mesh)));
  return must(trainer.step.compile(must(trainer.init.evalShape()),
                                   trainer.abstractBatch()))
      .executable();
}

/// The collectives of `kind` whose operand has at least `elements`.
int count(const Executable &executable, Kind kind, int64_t elements = 0) {
  return int(std::ranges::count_if(executable.steps, [&](const Step &step) {
    const auto *work = std::get_if<CollectiveStep>(&step.work);
    return work && work->kind == kind &&
           work->operand.shape.elements() >= elements;
  }));
}

Recipe withLayers(int64_t layers, Design design = Design::Gpt2) {
  return {design, {.layers = layers, .biases = true}};
}

TEST(Trainer, TensorParallelismTakesFourAllReducesALayer) {
  Executable shallow = compileStep(withLayers(2), "tensor=4"),
             deep = compileStep(withLayers(8), "tensor=4");
  EXPECT_EQ(count(deep, Kind::AllReduce, 2) -
                count(shallow, Kind::AllReduce, 2),
            4 * 6);
  // The embedding's lookup, and the gradient through the output layer.
  EXPECT_EQ(count(deep, Kind::AllReduce, int64_t(12) * 64 * 128), 4 * 8 + 2);
  for (Kind kind :
       {Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll, Kind::Permute})
    EXPECT_EQ(count(deep, kind), 0);
}

TEST(Trainer, GptJTakesOneAllReduceALayerInEachDirection) {
  Recipe recipe = withLayers(3, Design::GptJ);
  recipe.model.precision.compute = DType::BF16;
  recipe.model.remat = true;
  recipe.microbatches = 4;
  EXPECT_EQ(count(compileStep(recipe, "tensor=4"), Kind::AllReduce,
                  int64_t(3) * 64 * 128),
            2 * 3 + 2);
}

TEST(Trainer, RematCutsActivationsFourfold) {
  Recipe recipe = must(preset("gpt2"));
  recipe.model.layers = 24;
  recipe.model.vocabulary = 256;
  int64_t stored = summarize(compileStep(recipe, "")).activationBytes;
  recipe.model.remat = true;
  EXPECT_LT(4 * summarize(compileStep(recipe, "")).activationBytes, stored);
}

/// The most bytes that all-gathers have made and that are still to be read.
int64_t mostGatheredBytes(const Executable &executable) {
  const std::vector<Step> &steps = executable.steps;
  std::vector<int64_t> held(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto *work = std::get_if<CollectiveStep>(&steps[i].work);
    if (!work || work->kind != Kind::AllGather)
      continue;
    BufferRef gathered = steps[i].results[0];
    size_t last = i;
    for (size_t j = i + 1; j < steps.size(); ++j) {
      last = std::ranges::count(steps[j].operands, gathered) ? j : last;
      if (std::ranges::count(steps[j].results, gathered))
        break;
    }
    for (size_t j = i; j <= last; ++j)
      held[j] += gathered.bytes;
  }
  return std::ranges::max(held);
}

Weights weightsOf(const Recipe &recipe) {
  return must(must(Trainer::create(recipe, {})).init.evalShape()).params;
}

TEST(Trainer, FsdpScattersGradientsAndHoldsFewWeights) {
  Recipe recipe = withLayers(8);
  Weights model = weightsOf(recipe);
  Executable executable = compileStep(recipe, "fsdp=4");
  auto split = std::ranges::count_if(model, [](const auto &leaf) {
    return std::ranges::count(leaf.second.logicalAxes(), "embed") > 0;
  });
  EXPECT_EQ(count(executable, Kind::ReduceScatter), split);
  EXPECT_EQ(count(executable, Kind::AllReduce, recipe.model.mlp + 1), 0);
  EXPECT_EQ(count(executable, Kind::AllToAll), 0);
  EXPECT_GT(mostGatheredBytes(executable), 0);
  EXPECT_LE(mostGatheredBytes(executable),
            2 * treeSize(treeSelect(model, "blocks.0.*")) *
                int64_t(sizeof(float)));
}

TEST(Trainer, StateIsBornShardedAndUpdatedInPlace) {
  Trainer trainer = must(Trainer::create({}, optionsFor("fsdp=2,tensor=2")));
  Compiled init = must(trainer.init.compile());
  EXPECT_EQ(init.summary().bytesSent, 0);
  Trainer::State state = must(trainer.init());
  EXPECT_LT(init.summary().peakBytes, treeSize(state) * 4 / 3);
  EXPECT_EQ(
      toString(state.optimizer.at("1.mean.blocks.0.mlp.up.weight").sharding()),
      "[fsdp, tensor]");
  EXPECT_EQ(compileStep({}, "fsdp=2,tensor=2").aliases.size(),
            treeLeaves(state).size());
}

TEST(Trainer, PresetsHaveTheirPublishedSizes) {
  for (const auto &[name, size] :
       std::map<std::string, int64_t>{{"gpt2", 124439808},
                                      {"llama3-8b", 8030261248},
                                      {"llama3-70b", 70553706496},
                                      {"t5-small", 60506624},
                                      {"t5-base", 222903552},
                                      {"t5-11b", 11307321344},
                                      {"gpt-neo-1.3b", 1315590144},
                                      {"gpt-j-6b", 6050882784},
                                      {"maxtext-52b", 51942715392}})
    EXPECT_EQ(treeSize(weightsOf(must(preset(name)))), size) << name;
}

TEST(Trainer, LearnsAndContinuesAPattern) {
  std::string text;
  for (int i = 0; i < 300; ++i)
    text += "weft and warp. ";
  Corpus corpus = Corpus::fromText(text);
  Recipe recipe{.model = {.layers = 1, .width = 32, .headSize = 8, .mlp = 64},
                .length = 16,
                .learningRate = 1e-2,
                .warmup = 10,
                .steps = 200};
  Trainer trainer =
      must(Trainer::create(recipe, optionsFor("data=2,tensor=2")));
  Trainer::State state = must(trainer.init());
  EXPECT_NEAR(must(trainer.evaluate(state, corpus)), std::log(256), 0.1);
  for (int step = 0; step < recipe.steps; ++step)
    state = must(trainer.step(std::move(state),
                              must(trainer.batchAt(corpus, step))))
                .state;
  EXPECT_LT(must(trainer.evaluate(state, corpus)), 0.2);
  std::vector<int32_t> next =
      must(trainer.sample(state, {'w', 'e'}, 20, 256, 0.1));
  EXPECT_EQ(std::string(next.begin(), next.end()), "ft and warp. weft an");
}

} // namespace
} // namespace weft::test
