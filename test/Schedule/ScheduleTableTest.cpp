// The schedules of a pipeline, and the choice of its cuts.

#include "Testing.h"
#include "weft/Schedule/Balance.h"

#include <random>
#include <set>

namespace weft::test {
namespace {

using enum PipelineSchedule;

TEST(ScheduleTable, EverySegmentRunsOnceAfterTheOneBeforeIt) {
  for (PipelineSchedule schedule : {OneForwardOneBackward, GPipe, Interleaved})
    for (int stages = 1; stages <= 8; ++stages)
      for (int each = 1; each <= (schedule == Interleaved ? 4 : 1); ++each)
        for (int count = 1; count <= 20; ++count) {
          SCOPED_TRACE(absl::StrCat(toString(schedule), " ", stages, " ", each,
                                    " ", count));
          ScheduleTable table =
              ScheduleTable::of(schedule, {stages, stages * each}, count);
          std::set<std::pair<int, int64_t>> taken;
          for (int segment = 0; segment < table.route.segments(); ++segment)
            for (int m = 0; m < count; ++m) {
              int64_t tick = table.ticks[segment][m];
              ASSERT_LT(tick, table.length);
              ASSERT_TRUE(
                  taken.emplace(table.route.stageOf(segment), tick).second);
              ASSERT_TRUE(segment == 0 || table.ticks[segment - 1][m] < tick);
              ASSERT_TRUE(m == 0 || table.ticks[segment][m - 1] < tick);
            }
          // The textbook's idle time, where the microbatches fill every group.
          if (each == 1 || count % stages == 0)
            ASSERT_EQ(table.length, 2 * (count * each + stages - 1));
        }
}

TEST(ScheduleTable, OneForwardOneBackwardHoldsAMicrobatchForEachStageAhead) {
  for (int count : {1, 3, 50})
    for (int stage = 0; stage < 6; ++stage) {
      auto held = [&](PipelineSchedule schedule) {
        return ScheduleTable::of(schedule, {6, 6}, count)
            .mostBetween({stage, ScheduleTable::Moment::Receive}, {11 - stage});
      };
      EXPECT_EQ(held(OneForwardOneBackward), std::min(count, 6 - stage));
      EXPECT_EQ(held(GPipe), count);
    }
}

std::vector<size_t> cutsOf(const std::vector<Link> &chain, int stages,
                           double memory = 0) {
  std::vector<size_t> candidates(chain.size() - 1);
  std::iota(candidates.begin(), candidates.end(), 1);
  return balance(chain, candidates,
                 ScheduleTable::of(OneForwardOneBackward, {stages, stages}, 8),
                 memory);
}

TEST(Balance, ComesCloseToTheBestOfAllCuts) {
  std::mt19937 random(0);
  for (int i = 0; i < cases(200); ++i) {
    std::vector<Link> chain(3 + random() % 12);
    std::vector<double> sums = {0};
    for (Link &link : chain)
      sums.push_back(sums.back() + (link.seconds = double(1 + random() % 20)));
    auto slowest = [&](size_t a, size_t b) {
      return std::max({sums[a], sums[b] - sums[a], sums.back() - sums[b]});
    };
    double best = sums.back();
    for (size_t a = 1; a < chain.size(); ++a)
      for (size_t b = a + 1; b < chain.size(); ++b)
        best = std::min(best, slowest(a, b));
    std::vector<size_t> cuts = cutsOf(chain, 3);
    EXPECT_LE(slowest(cuts[0], cuts[1]), 1.1 * best) << "case " << i;
  }
}

TEST(Balance, WeighsSendsPinsAndMemory) {
  std::vector<Link> chain(10, {.seconds = 1, .activationBytes = 1});
  EXPECT_THAT(cutsOf(chain, 2), ElementsAre(5));
  // The first stage holds two microbatches.
  EXPECT_THAT(cutsOf(chain, 2, 7), ElementsAre(3));
  chain[5].cutSeconds = chain[4].cutSeconds = 2;
  EXPECT_THAT(cutsOf(chain, 2), ElementsAre(6));
  chain[7].pins = {{0, 100}};
  EXPECT_THAT(cutsOf(chain, 2), ElementsAre(8));
}

} // namespace
} // namespace weft::test
