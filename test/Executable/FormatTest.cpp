// The versions of the executable format.

#include "weft/Executable/Format.h"
#include "Testing.h"
#include "weft/Support/File.h"

#include <set>

namespace weft::test {
namespace {

constexpr size_t VersionByte = 8;

std::string releasedFile(const std::string &name) {
  return must(readFile("test/Formats/version-1/" + name + ".weft"));
}

TEST(Format, TheFilesOfVersion1HoldEveryKindOfStep) {
  constexpr size_t KindsOfVersion1 = 11, KindsOfCollective = 5;
  for (const char *target : {"-cpu", "-cuda"}) {
    std::set<size_t> kinds;
    std::set<CollectiveStep::Kind> collectives;
    for (std::string program : {"kernels", "control", "pipeline"}) {
      std::string bytes = releasedFile(program + target);
      ASSERT_EQ(bytes[VersionByte], 1);
      for (Executable read = must(deserialize(bytes));
           const Step &step : read.steps) {
        kinds.insert(step.work.index());
        if (const auto *work = std::get_if<CollectiveStep>(&step.work))
          collectives.insert(work->kind);
      }
    }
    EXPECT_EQ(kinds.size(), KindsOfVersion1) << target;
    EXPECT_EQ(collectives.size(), KindsOfCollective) << target;
  }
}

TEST(Format, AnOldFileIsWrittenAgainInTheNewestVersionWithItsNewFields) {
  Executable executable = must(deserialize(releasedFile("kernels-cuda")));
  auto exactMatmulOf = [](Executable &all) -> MatmulStep & {
    return std::get<MatmulStep>(
        std::ranges::find_if(all.steps, [](const Step &step) {
          const auto *work = std::get_if<MatmulStep>(&step.work);
          return work && work->operandType == DType::F32;
        })->work);
  };
  EXPECT_FALSE(std::exchange(exactMatmulOf(executable).allowsTf32, true));
  EXPECT_EQ(std::exchange(executable.steps[0].instructions, 12), 0);

  std::string bytes = serialize(executable);
  EXPECT_EQ(bytes[VersionByte], 6);
  Executable again = must(deserialize(bytes));
  EXPECT_TRUE(exactMatmulOf(again).allowsTf32);
  EXPECT_EQ(again.steps[0].instructions, 12);
  EXPECT_TRUE(serialize(again) == bytes);
}

TEST(Format, AFileIsReadOnlyAsItsOwnVersion) {
  std::string old = releasedFile("kernels-cuda"),
              current = serialize(must(deserialize(old)));
  auto errorAs = [](std::string bytes, char version) {
    bytes[VersionByte] = version;
    return errorOf(deserialize(bytes));
  };
  EXPECT_THAT(errorAs(old, 2), HasSubstr("compile the program again"));
  EXPECT_THAT(errorAs(current, 1), HasSubstr("compile the program again"));
  EXPECT_THAT(errorAs(current, 0), HasSubstr("damaged"));
  EXPECT_THAT(
      errorAs(current, 7),
      HasSubstr("7, but this Weft reads versions up to 6; upgrade Weft"));
}

} // namespace
} // namespace weft::test
