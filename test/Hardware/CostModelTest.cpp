#include "weft/Hardware/CostModel.h"
#include "Testing.h"

namespace weft::test {
namespace {

TEST(CostModel, TheSlowerOfArithmeticAndMemoryDecides) {
  Chip chip{.flops = 100,
            .f32Flops = 10,
            .memoryBandwidth = 4,
            .matmulEfficiency = 0.5,
            .attentionEfficiency = 0.25,
            .memoryEfficiency = 0.5,
            .kernelSeconds = 1};
  using enum Work::Kind;
  EXPECT_EQ(secondsOf(Work{Matmul, DType::BF16, false, 500, 2}, chip), 11);
  EXPECT_EQ(secondsOf(Work{Matmul, DType::BF16, false, 500, 40}, chip), 21);
  EXPECT_EQ(secondsOf(Work{Matmul, DType::F32, false, 500, 2}, chip), 101);
  EXPECT_EQ(secondsOf(Work{Matmul, DType::F32, true, 500, 2}, chip), 21);
  EXPECT_EQ(secondsOf(Work{Attention, DType::F16, false, 500, 2}, chip), 21);
  EXPECT_EQ(secondsOf(Work(), chip), 0);

  Work withEpilogue{Matmul, DType::BF16, false, 500, 2, /*instructions=*/60};
  EXPECT_EQ(secondsOf(withEpilogue, chip), 11);
  chip.instructionRate = 20;
  EXPECT_EQ(secondsOf(withEpilogue, chip), 14);
}

TEST(CostModel, AttentionCountsTheKeysThatItsMaskLeaves) {
  constexpr int64_t Length = 512;
  for (bool isCausal : {false, true})
    for (int64_t window : {0, 16}) {
      int64_t pairs = 0;
      for (int64_t i = 0; i < Length; ++i)
        for (int64_t j = 0; j < (isCausal ? i + 1 : Length); ++j)
          pairs += window == 0 || std::abs(i - j) < window;
      double flops = flopsOf({3, Length, Length, 8, window, isCausal});
      EXPECT_NEAR(flops / double(pairs * 4 * 3 * 8), 1, 0.05);
    }
}

} // namespace
} // namespace weft::test
