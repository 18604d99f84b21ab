// gpt-mini's training on each kind of mesh: its values, and what it
// communicates.

#include "Tensors.h"
#include "weft/Models/Trainer.h"

namespace weft::test {
namespace {

using namespace models;
using Kind = CollectiveStep::Kind;

JitOptions optionsFor(const std::string &mesh, Uneven uneven = Uneven::Reject) {
  return must(
      withStandardAxes({.mesh = must(Mesh::parse(mesh)), .uneven = uneven}));
}

struct History {
  std::vector<Tensor> losses, norms;
  Gpt firstGradients;
};

History train(const Recipe &recipe, JitOptions options, int steps) {
  Corpus corpus = Corpus::synthetic(1 << 14, 256);
  Trainer trainer = must(Trainer::create(recipe, options));
  Trainer::State state = must(trainer.init());

  History history;
  options.names = {"model", "batch"};
  options.batch.arguments = {"batch"};
  auto loss = [&](const Gpt &model, const TokenBatch &batch) {
    return Trainer::loss(recipe.model, model, batch);
  };
  history.firstGradients =
      must(jit(grad(loss), options)(state.params, trainer.batchAt(corpus, 0)));
  for (int step = 0; step < steps; ++step) {
    auto result =
        must(trainer.step(std::move(state), trainer.batchAt(corpus, step)));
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
  auto found = treeLeaves(actual.firstGradients),
       wanted = treeLeaves(expected.firstGradients);
  double largest = 0;
  for (const auto &[path, gradient] : wanted)
    for (double value : valuesOf(gradient))
      largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < wanted.size(); ++i)
    EXPECT_TRUE(isNear(found[i].second, wanted[i].second, tolerance, largest))
        << wanted[i].first;
}

TEST(Gpt, EveryMeshGivesTheOneDeviceResult) {
  History one = train(Recipe::mini(), {}, 10);
  for (const char *mesh :
       {"data=4", "fsdp=4", "tensor=4", "data=2,fsdp=2,tensor=2"}) {
    SCOPED_TRACE(mesh);
    expectSame(train(Recipe::mini(), optionsFor(mesh), 10), one, 1e-4);
  }
  expectSame(train(Recipe::mini(), optionsFor("fsdp=3", Uneven::Pad), 10),
             one, 1e-4);
}

Recipe awkwardRecipe() {
  return {.model = {.layers = 2,
                    .width = 18,
                    .heads = 6,
                    .keyHeads = 2,
                    .mlp = 25,
                    .vocabulary = 257,
                    .context = 9,
                    .biases = true,
                    .dropout = 0.2},
          .batch = 5,
          .length = 7,
          .warmup = 0};
}

TEST(Gpt, PaddingEverywhereWithDropoutMatchesTheReference) {
  History reference = train(awkwardRecipe(), {.engine = Engine::Reference}, 3);
  for (const char *mesh : {"", "data=2,tensor=4", "fsdp=4,tensor=3"}) {
    SCOPED_TRACE(mesh);
    expectSame(train(awkwardRecipe(), optionsFor(mesh, Uneven::Pad), 3),
               reference, 1e-4);
  }
}

TEST(Gpt, BFloat16FollowsF32) {
  Recipe recipe = Recipe::mini();
  History exact = train(recipe, {}, 3);
  recipe.model.dtype = DType::BF16;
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

Recipe withLayers(int64_t layers) {
  Recipe recipe = Recipe::mini();
  recipe.model.layers = layers;
  recipe.model.biases = true;
  return recipe;
}

TEST(Gpt, TensorParallelismTakesFourAllReducesALayer) {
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

TEST(Gpt, FsdpScattersGradientsAndHoldsFewWeights) {
  Recipe recipe = withLayers(8);
  Gpt model =
      must(evalShape([&] { return Gpt::create(randomKey(0), recipe.model); }));
  Executable executable = compileStep(recipe, "fsdp=4");
  auto split = std::ranges::count_if(treeLeaves(model), [](const auto &leaf) {
    return std::ranges::count(leaf.second.logicalAxes(), "embed") > 0;
  });
  EXPECT_EQ(count(executable, Kind::ReduceScatter), split);
  EXPECT_EQ(count(executable, Kind::AllReduce, recipe.model.mlp + 1), 0);
  EXPECT_EQ(count(executable, Kind::AllToAll), 0);
  EXPECT_GT(mostGatheredBytes(executable), 0);
  EXPECT_LE(mostGatheredBytes(executable),
            2 * treeSize(model.blocks[0]) * int64_t(sizeof(float)));
}

TEST(Gpt, StateIsBornShardedAndUpdatedInPlace) {
  Trainer trainer = must(
      Trainer::create(Recipe::mini(), optionsFor("fsdp=2,tensor=2")));
  Compiled init = must(trainer.init.compile());
  EXPECT_EQ(init.summary().bytesSent, 0);
  Trainer::State state = must(trainer.init());
  EXPECT_LT(init.summary().peakBytes, treeSize(state) * 4 / 3);
  EXPECT_EQ(toString(state.moments.at("mean").blocks[0].up.weight.sharding()),
            "[fsdp, tensor]");
  Executable step = compileStep(Recipe::mini(), "fsdp=2,tensor=2");
  EXPECT_EQ(step.aliases.size(), treeLeaves(state).size());
}

TEST(Gpt, Gpt2HasItsPublishedSizeAndAnOddVocabulary) {
  Trainer trainer =
      must(Trainer::create(Recipe::gpt2(), optionsFor("tensor=2")));
  EXPECT_EQ(treeSize(must(trainer.init.evalShape()).params), 124439808);
  EXPECT_THAT(errorOf(trainer.init.compile()),
              AllOf(HasSubstr("size 50257 over tensor=2"),
                    HasSubstr("params.tokens.table"),
                    HasSubstr("logical axis 'vocab'"),
                    HasSubstr("pad it to 50258")));
}

TEST(Gpt, LearnsAndContinuesAPattern) {
  std::string text;
  for (int i = 0; i < 300; ++i)
    text += "weft and warp. ";
  Corpus corpus = Corpus::fromText(text);
  Recipe recipe{.model = {.layers = 1, .width = 32, .mlp = 64},
                   .length = 16,
                   .learningRate = 1e-2,
                   .warmup = 10,
                   .steps = 200};
  Trainer trainer =
      must(Trainer::create(recipe, optionsFor("data=2,tensor=2")));
  Trainer::State state = must(trainer.init());
  EXPECT_NEAR(must(trainer.evaluate(state, corpus)), std::log(256), 0.1);
  for (int step = 0; step < recipe.steps; ++step)
    state = must(trainer.step(std::move(state), trainer.batchAt(corpus, step)))
                .state;
  EXPECT_LT(must(trainer.evaluate(state, corpus)), 0.2);
  std::vector<int32_t> next =
      must(trainer.sample(state, {'w', 'e'}, 20, 256, 0.1));
  EXPECT_EQ(std::string(next.begin(), next.end()), "ft and warp. weft an");
}

} // namespace
} // namespace weft::test
