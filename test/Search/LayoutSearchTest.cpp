#include "Testing.h"
#include "weft/weft.h"

#include <mutex>

namespace weft::test {
namespace {

struct Block {
  Tensor up, down;
  WEFT_FIELDS(up, down)
};
using Blocks = std::vector<Block>;

/// A user's own step. Its plans are kept, since a chip's memory does not change
/// them.
class Step {
public:
  int64_t batch = 8, length = 2048, width = 1024;
  /// Makes the first layers unlike the rest.
  int64_t firstHidden = 4096;
  JitOptions options = {
      .names = {"blocks", "x"},
      .shardings = {{"*.up", {none, "tensor"}}, {"*.down", {"tensor", none}}},
      .batch = {{"x"}, "data"}};
  SearchOptions search = {.topology = must(Topology::named("h100-4")),
                          .axes = {"data", "tensor"},
                          .batch = batch,
                          .layers = 10,
                          .keep = 3};

  absl::StatusOr<Ranking> rank() {
    return searchLayouts(options, search, [&](const Trial &trial) {
      std::string key =
          absl::StrCat(toString(trial.options.mesh), " ",
                       trial.options.batch.microbatches, " ", int(trial.remat),
                       " ", trial.layers, " ", trial.options.pipeline.axis);
      std::unique_lock lock(mutex);
      if (plans.contains(key))
        return plans.at(key);
      lock.unlock();
      absl::StatusOr made = plan(trial);
      lock.lock();
      return plans.emplace(key, made).first->second;
    });
  }

  void setMemory(int64_t bytes) {
    search.topology.chip.memoryBytes =
        search.topology.chip.reservedBytes + bytes;
  }

private:
  absl::StatusOr<Plan> plan(const Trial &trial) const {
    Blocks blocks;
    for (int64_t i = 0; i < (trial.layers > 0 ? trial.layers : 2); ++i) {
      int64_t hidden = i < 4 ? firstHidden : 4096;
      blocks.push_back({Tensor::abstract({DType::BF16, {width, hidden}}),
                        Tensor::abstract({DType::BF16, {hidden, width}})});
    }
    auto loss = [&](const Blocks &all, Tensor x) {
      for (const Block &block : all) {
        auto layer = [&] {
          return x + matmul(nn::gelu(matmul(x, block.up)), block.down);
        };
        x = trial.remat ? remat(layer)() : layer();
      }
      return mean(square(x));
    };
    return jit(grad(loss), trial.options)
        .plan(trial.topology, blocks,
              Tensor::abstract({DType::BF16, {batch, length, width}}));
  }

  std::mutex mutex;
  std::map<std::string, absl::StatusOr<Plan>> plans;
};

std::vector<std::string> namesOf(const Ranking &ranking) {
  std::vector<std::string> names;
  for (const Ranking::Entry &entry : ranking.best)
    names.push_back(toString(entry.layout));
  return names;
}

/// Leaves each winner a byte too little, until nothing fits. Returns them.
std::vector<ParallelConfig> compareAsMemoryShrinks(Step &step) {
  for (std::vector<ParallelConfig> winners;;) {
    step.search.exhaustive = true;
    absl::StatusOr all = step.rank();
    step.search.exhaustive = false;
    absl::StatusOr pruned = step.rank();
    EXPECT_EQ(pruned.status().code(), all.status().code());
    if (!all.ok() || !pruned.ok()) {
      EXPECT_TRUE(absl::IsResourceExhausted(all.status())) << errorOf(all);
      return winners;
    }
    EXPECT_EQ(namesOf(*pruned), namesOf(*all));
    EXPECT_EQ(std::ssize(pruned->best) + pruned->slower + pruned->tooLarge +
                  pruned->refused,
              pruned->candidates);
    winners.push_back(all->best[0].layout);
    step.setMemory(all->best[0].plan.summary.peakBytes - 1);
  }
}

TEST(LayoutSearch, ListsWhatPlanningEveryLayoutDoes) {
  Step step;
  step.search.axes = {"data", "tensor", "stage"};
  std::vector winners = compareAsMemoryShrinks(step);
  ASSERT_GE(winners.size(), 4U);
  EXPECT_EQ(toString(winners[0]), "data=4");
  EXPECT_TRUE(winners.back().remat);
}

TEST(LayoutSearch, DoesSoOverSlowLinks) {
  Step step;
  step.search.axes = {"data", "tensor", "stage"};
  step.search.topology.levels = {{"nodes", 2, 1e9}, {"switch", 2, 450e9}};
  EXPECT_THAT(must(step.rank()).best[0].reason,
              HasSubstr("idles in the pipeline"));
  EXPECT_GE(compareAsMemoryShrinks(step).size(), 3U);
}

TEST(LayoutSearch, DoesSoWithoutShallowCopies) {
  Step step;
  step.search.layers = 0;
  EXPECT_GE(compareAsMemoryShrinks(step).size(), 3U);
}

TEST(LayoutSearch, WidensItsMarginWhenTheFirstLayersMislead) {
  Step step;
  step.firstHidden = 16384;
  EXPECT_GE(compareAsMemoryShrinks(step).size(), 3U);
}

TEST(LayoutSearch, PlansFewInFullOnAnyNumberOfThreads) {
  Step one, many;
  one.search.threads = 1;
  many.search.threads = 5;
  Ranking ranking = must(one.rank());
  EXPECT_LT(2 * ranking.planned, ranking.candidates);
  EXPECT_EQ(briefReport(ranking), briefReport(must(many.rank())));
}

TEST(LayoutSearch, GivesEachLayoutItsReason) {
  Step step;
  step.search.axes = {"data", "tensor", "stage"};
  step.search.keep = 100;
  std::map<std::string, std::string> reasons;
  for (const Ranking::Entry &entry : must(step.rank()).best)
    reasons[toString(entry.layout)] = entry.reason;
  EXPECT_THAT(reasons["data=4"], HasSubstr("the fastest that fits"));
  EXPECT_THAT(reasons["stage=4"], HasSubstr("more idling in the pipeline"));
  EXPECT_THAT(reasons["tensor=4"], HasSubstr("more waiting for collectives"));
  EXPECT_THAT(reasons["data=4 with remat"],
              AllOf(HasSubstr("more recomputing"), HasSubstr("but holds")));

  Step fresh;
  fresh.search.axes = {"data"};
  fresh.options.shardings.clear();
  fresh.search.microbatches = 1;
  fresh.setMemory(must(fresh.rank()).best[0].plan.summary.peakBytes - 1);
  EXPECT_THAT(must(fresh.rank()).best[0].reason,
              HasSubstr("too large without remat"));
}

TEST(LayoutSearch, BreaksTiesTowardsTheSimplerLayout) {
  Step step;
  // Neither axis does anything.
  step.search.axes = {"first", "second"};
  step.search.microbatches = 1;
  step.search.remat = false;
  step.options.shardings.clear();
  step.options.batch.axes = none;
  Ranking ranking = must(step.rank());
  EXPECT_THAT(namesOf(ranking),
              ElementsAre("first=4", "second=4", "first=2,second=2"));
  EXPECT_EQ(ranking.best[1].reason, "as fast");
}

TEST(LayoutSearch, SaysWhyLayoutsAreRefused) {
  Step step;
  step.firstHidden = 4098;
  EXPECT_THAT(briefReport(must(step.rank())),
              AllOf(HasSubstr(", 8 refused"),
                    HasSubstr("tensor=4: cannot split a dimension of size")));

  Step wrong;
  wrong.options.shardings.push_back({"*.upp", {none, "tensor"}});
  EXPECT_THAT(errorOf(wrong.rank()),
              AllOf(HasSubstr("the pattern '*.upp' matches no"),
                    HasSubstr("every layout of h100-4 is refused")));
}

TEST(LayoutSearch, NamesTheNearestMiss) {
  Step step;
  step.setMemory(1 << 20);
  step.search.remat = false;
  EXPECT_THAT(
      errorOf(step.rank()),
      AllOf(HasSubstr(
                "none of the 9 layouts fits h100-4; the nearest miss found is "
                "tensor=4 with 8 microbatches"),
            HasSubstr("help: leave the microbatches and remat to the search"),
            HasSubstr("help: use devices with more memory")));
}

TEST(LayoutSearch, ReportsNoWarnings) {
  Step step;
  std::atomic<int> warnings = 0;
  step.options.context =
      Context({.sink = [&](const Diagnostic &) { ++warnings; }});
  // No pattern matches the other weights.
  step.options.shardings.pop_back();
  must(step.rank());
  EXPECT_EQ(warnings, 0);

  Step strict;
  strict.options = step.options;
  strict.options.warnings = Warnings::AreErrors;
  EXPECT_THAT(errorOf(strict.rank()), HasSubstr("no sharding rule matches"));
}

TEST(LayoutSearch, RefusesBadOptions) {
  auto errorWith = [](void (*change)(SearchOptions &)) {
    Step step;
    change(step.search);
    return errorOf(step.rank());
  };
  EXPECT_THAT(errorWith([](SearchOptions &s) { s.axes = {}; }),
              HasSubstr("mesh axes to search"));
  EXPECT_THAT(errorWith([](SearchOptions &s) { s.axes = {"a", "a"}; }),
              HasSubstr("'a'"));
  EXPECT_THAT(errorWith([](SearchOptions &s) { s.batch = 0; }),
              HasSubstr("expected a batch size"));
  EXPECT_THAT(errorWith([](SearchOptions &s) { s.keep = 0; }),
              HasSubstr("keep at least one"));
  EXPECT_THAT(errorWith([](SearchOptions &s) { s.microbatches = 0; }),
              HasSubstr("at least one microbatch"));
  EXPECT_THAT(errorWith([](SearchOptions &s) { s.topology = {}; }),
              HasSubstr("expected the topology"));
  EXPECT_THAT(errorWith([](SearchOptions &s) {
                s.axes = {"a", "b", "c", "d", "e", "f", "g", "h"};
                s.topology.levels[0].size = 1 << 20;
              }),
              HasSubstr("help: search fewer axes"));

  Step step;
  EXPECT_THAT(errorOf(searchLayouts(step.options, step.search,
                                    [](const Trial &) { return Plan(); })),
              HasSubstr("expected a plan for the trial's topology"));
}

} // namespace
} // namespace weft::test
