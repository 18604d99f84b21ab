#include "History.h"
#include "Traffic.h"

namespace weft::test {
namespace {

using namespace models;

Recipe smallMixtral() {
  Recipe recipe = must(preset("moe-mini"));
  recipe.model = {2, 32, 4, 2, 8, 48, 64, 16};
  recipe.model.experts = {.count = 4, .zLoss = 1e-3};
  recipe.batch = 8;
  recipe.length = 16;
  return recipe;
}

TEST(Mixtral, TrainsAlikeOnEveryLayout) {
  Recipe recipe = smallMixtral();
  History alone = train(recipe, {}, 3);
  for (auto [mesh, microbatches] : {std::pair("expert=4", 1),
                                    {"data=2,expert=2,tensor=2", 1},
                                    {"stage=2,expert=2", 4},
                                    {"fsdp=2,expert=2,seq=2", 2}}) {
    SCOPED_TRACE(mesh);
    recipe.microbatches = microbatches;
    recipe.model.remat = microbatches == 2;
    expectSame(train(recipe, optionsFor(mesh), 3), alone, 1e-5);
  }
}

TEST(Mixtral, DropsNoTokenWhenAllPickOneExpert) {
  Recipe recipe = smallMixtral();
  recipe.model.experts.perToken = 1;
  auto firstStep = [&](const std::string &mesh) {
    Trainer trainer = must(Trainer::create(recipe, optionsFor(mesh)));
    Weights weights = must(must(Trainer::create(recipe, {})).init()).params;
    // Ties go to the first expert.
    for (auto &[path, weight] : weights)
      if (path.ends_with("router.weight"))
        weight = Tensor(HostTensor(weight.type())).named(weight.logicalAxes());
    auto result = must(
        trainer.step(must(trainer.initFrom(weights)),
                     must(trainer.batchAt(Corpus::synthetic(1 << 12, 64), 0))));
    return Tensors{result.loss, result.gradientNorm};
  };
  Tensors alone = firstStep("");
  for (const char *mesh :
       {"expert=4", "data=2,expert=2,tensor=2", "stage=2,expert=2"}) {
    recipe.microbatches = 2;
    Tensors found = firstStep(mesh);
    EXPECT_TRUE(isNear(found[0], alone[0], 1e-6)) << mesh;
    EXPECT_TRUE(isNear(found[1], alone[1], 1e-5)) << mesh;
  }
}

TEST(Mixtral, TokensTravelInFourAllToAllsALayerAndExpertsStay) {
  Recipe recipe = smallMixtral();
  recipe.model.precision = {.compute = DType::BF16, .roundActivations = true};
  Trainer trainer = must(Trainer::create(recipe, optionsFor("expert=4")));
  Compiled step = must(trainer.step.compile(must(trainer.init.evalShape()),
                                            trainer.abstractBatch()));
  EXPECT_EQ(countOf(step.executable(), CollectiveKind::AllToAll), 8);
  for (const Step &it : step.executable().steps)
    if (const auto *work = std::get_if<CollectiveStep>(&it.work);
        work && work->kind != CollectiveKind::AllReduce)
      EXPECT_EQ(work->operand.dtype, work->kind == CollectiveKind::AllToAll
                                         ? DType::BF16
                                         : DType::I32);
  // One expert of four may get each token once, where an even share is half of
  // them.
  Plan plan = step.plan();
  EXPECT_EQ(plan.worstRouting.flops, 2 * 9 * 2.0 * 8 * 16 * 32 * 48);
  EXPECT_EQ(plan.balancedRouting.flops, plan.worstRouting.flops / 2);
  EXPECT_THAT(briefReport(plan), HasSubstr("experts, worst routing"));
}

TEST(Mixtral, MuonSharesItsMatricesOutAndTrainsAlike) {
  Recipe recipe = smallMixtral();
  recipe.method = Recipe::Method::Muon;
  History alone = train(recipe, {}, 3);
  for (const char *mesh : {"fsdp=2,expert=2", "stage=2,tensor=2"})
    expectSame(train(recipe, optionsFor(mesh), 3), alone, 1e-5);
  auto flopsOn = [&](const std::string &mesh, Recipe::Method method) {
    recipe.method = method;
    Trainer trainer = must(Trainer::create(recipe, optionsFor(mesh)));
    Compiled step = must(trainer.step.compile(must(trainer.init.evalShape()),
                                              trainer.abstractBatch()));
    double flops = 0;
    for (const Step &it : step.executable().steps)
      if (const auto *work = std::get_if<MatmulStep>(&it.work))
        flops +=
            double(Shape(work->batch).elements() * work->m * work->n * work->k);
    return flops;
  };
  auto muonsFlopsOn = [&](const std::string &mesh) {
    return flopsOn(mesh, Recipe::Method::Muon) -
           flopsOn(mesh, Recipe::Method::AdamW);
  };
  EXPECT_EQ(muonsFlopsOn("data=2"), muonsFlopsOn("") / 2);
}

} // namespace
} // namespace weft::test
