#include "Tensors.h"

#include <set>

namespace weft::test {
namespace {

/// Token i is i.
Corpus counting(int size) {
  std::string text(size, 0);
  std::iota(text.begin(), text.end(), 0);
  return Corpus::fromText(text);
}

TEST(Corpus, TrainingNeverSeesTheLastTenth) {
  double largest = 0;
  for (int step = 0; step < 200; ++step) {
    TokenBatch batch = counting(100).trainingBatch(1, step, 2, 8);
    EXPECT_EQ(valuesOf(batch.targets)[3], valuesOf(batch.inputs)[3] + 1);
    largest = std::max(largest, std::ranges::max(valuesOf(batch.targets)));
  }
  EXPECT_EQ(largest, 89);
}

TEST(Corpus, BatchesDependOnlyOnSeedAndStep) {
  auto batch = [](uint64_t seed, int step) {
    return valuesOf(counting(100).trainingBatch(seed, step, 8, 2).inputs);
  };
  EXPECT_EQ(batch(1, 5), batch(1, 5));
  EXPECT_NE(batch(1, 5), batch(1, 6));
  EXPECT_NE(batch(1, 5), batch(2, 5));
}

TEST(Corpus, EachHeldOutTokenIsATargetOnce) {
  Corpus corpus = counting(100);
  ASSERT_EQ(corpus.heldOutBatches(2, 4), 2);
  EXPECT_THAT(valuesOf(corpus.heldOutBatch(0, 2, 4).targets),
              ElementsAre(91, 92, 93, 94, 95, 96, 97, 98));
  EXPECT_THAT(valuesOf(corpus.heldOutBatch(1, 2, 4).targets),
              ElementsAre(99, -1, -1, -1, -1, -1, -1, -1));
}

TEST(SpanCorruption, TheTargetsRestoreTheInput) {
  EXPECT_EQ(SpanCorruption(512, 32128).windowLength(), 568);
  EXPECT_EQ(SpanCorruption(512, 32128).targetLength(), 114);
  for (int length = 3; length < 150; ++length) {
    SpanCorruption spans(length, 1000);
    TokenBatch windows = counting(250).trainingBatch(0, length, 1,
                                                     spans.windowLength()),
               batch = must(spans.apply(windows, length));
    std::vector<double> inputs = valuesOf(batch.inputs),
                        targets = valuesOf(batch.targets), restored;
    ASSERT_EQ(std::ssize(inputs), length);
    for (double token : absl::MakeSpan(inputs).first(length - 1)) {
      if (token < 256)
        restored.push_back(token);
      else
        for (auto cut = std::ranges::find(targets, token) + 1;
             cut + 1 < targets.end() && *cut < 256; ++cut)
          restored.push_back(*cut);
    }
    EXPECT_EQ(restored, valuesOf(windows.inputs));
  }
}

TEST(Corpus, AnEpochHasNoTokenTwiceAndTheNextIsCutElsewhere) {
  // 225 tokens to train on give 55 windows.
  auto epoch = [](int64_t first) {
    std::set<double> seen;
    for (int64_t step = first; step < first + 11; ++step)
      for (double token :
           valuesOf(counting(250).trainingBatch(3, step, 5, 4).inputs))
        seen.insert(token);
    return seen;
  };
  EXPECT_EQ(epoch(0).size(), 220U);
  EXPECT_EQ(epoch(11).size(), 220U);
  std::set<double> offsets;
  for (int64_t first = 0; first < 550; first += 11)
    offsets.insert(*epoch(first).begin());
  EXPECT_THAT(offsets, ElementsAre(0, 1, 2, 3, 4));
}

} // namespace
} // namespace weft::test
