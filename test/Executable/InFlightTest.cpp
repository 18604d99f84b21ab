#include "weft/Executable/InFlight.h"
#include "Testing.h"

namespace weft::test {
namespace {

TEST(InFlight, AStepWaitsForTheLastExchangeThatItConflictsWith) {
  InFlight<int> inFlight;
  for (uint64_t i : {0, 1, 2})
    EXPECT_FALSE(inFlight.start(
        {{{20 * i, 20 * i + 10}}, {{20 * i + 10, 20 * i + 20}}}, int(i)));
  EXPECT_FALSE(inFlight.endBefore({.read = {{0, 10}}, .written = {{60, 70}}}));
  EXPECT_EQ(inFlight.endBefore({.read = {{19, 31}}}), 1);
  EXPECT_FALSE(inFlight.endBefore({.written = {{0, 40}}}));
  EXPECT_EQ(inFlight.endBefore({.written = {{49, 50}}}), 2);
  EXPECT_FALSE(inFlight.endAll());
}

TEST(InFlight, TheOldestEndsOnceTooManyHaveStarted) {
  InFlight<int> inFlight;
  for (int i = 0; i < 32; ++i)
    EXPECT_FALSE(inFlight.start({}, i));
  EXPECT_EQ(inFlight.start({}, 32), 0);
  EXPECT_EQ(inFlight.endAll(), 32);
}

} // namespace
} // namespace weft::test
