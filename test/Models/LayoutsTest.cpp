#include "weft/Models/Layouts.h"

#include "Testing.h"
#include "weft/Models/Trainer.h"

namespace weft::test {
namespace {

using namespace models;

Recipe recipeFor(const std::string &name, int64_t layers, int64_t batch) {
  Recipe recipe = must(preset(name));
  recipe.model.layers = layers;
  recipe.batch = batch;
  return recipe;
}

/// Compares with planning every layout, with ample memory and then with just
/// too little for the first.
void expectExhaustiveChoice(const Recipe &recipe, SearchOptions search) {
  SearchOptions everything = search;
  everything.exhaustive = true;
  everything.keep = 1000;
  std::vector all = must(searchLayouts(recipe, {}, everything)).best;
  search.keep = 1;
  Chip &chip = search.topology.chip;
  for (int round = 0; round < 2; ++round) {
    ASSERT_FALSE(all.empty());
    EXPECT_EQ(toString(must(searchLayouts(recipe, {}, search)).best[0].layout),
              toString(all[0].layout));
    int64_t bytes = all[0].plan.summary.peakBytes - 1;
    chip.memoryBytes = chip.reservedBytes + bytes;
    std::erase_if(all, [&](const Ranking::Entry &entry) {
      return entry.plan.summary.peakBytes > bytes;
    });
  }
}

TEST(Layouts, LlamaGetsTheExhaustiveChoice) {
  expectExhaustiveChoice(recipeFor("llama3-8b", 4, 2),
                         {must(Topology::named("h100-2"))});
}

TEST(Layouts, ScannedLayersGetTheExhaustiveChoice) {
  expectExhaustiveChoice(
      recipeFor("maxtext-52b", 4, 4),
      {must(Topology::named("tpu-v5p-8")), {"fsdp", "tensor", "stage"}});
}

TEST(Layouts, AnAppliedLayoutGivesTheListedPlan) {
  Recipe recipe = recipeFor("gpt-mini", 1, 8);
  JitOptions options{.optimizerState = {{"data", "seq"}}};
  Topology machine = must(Topology::named("a100-2"));
  Ranking ranking = must(searchLayouts(recipe, options,
                                       {.topology = machine,
                                        .axes = {"data", "tensor"},
                                        .microbatches = 2,
                                        .remat = true}));
  EXPECT_EQ(ranking.candidates, 2);
  for (const Ranking::Entry &entry : ranking.best) {
    JitOptions placed = options;
    ASSERT_TRUE(applyLayout(entry.layout, recipe, placed).ok());
    EXPECT_EQ(recipe.microbatches, 2);
    EXPECT_TRUE(recipe.model.remat);
    Trainer trainer = must(Trainer::create(recipe, placed));
    Plan plan = must(trainer.step.plan(machine, must(trainer.init.evalShape()),
                                       trainer.abstractBatch()));
    EXPECT_EQ(plan.prediction->seconds, entry.plan.prediction->seconds);
    EXPECT_EQ(plan.summary.peakBytes, entry.plan.summary.peakBytes);
  }
}

TEST(Layouts, OnlyTheStandardAxesAreSearched) {
  EXPECT_THAT(errorOf(searchLayouts(Recipe(), {},
                                    {must(Topology::named("h100-2")), {"x"}})),
              HasSubstr("but found 'x'"));
}

} // namespace
} // namespace weft::test
