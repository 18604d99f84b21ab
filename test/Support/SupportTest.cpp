#include "Testing.h"
#include "weft/Support/Diagnostic.h"
#include "weft/Support/File.h"
#include "weft/Support/Safetensors.h"

#include <cmath>

namespace weft::test {
namespace {

template <class Half>
void expectRoundsToNearestEven(uint16_t infinity) {
  auto valueOf = [](int bits) {
    return float(std::bit_cast<Half>(uint16_t(bits)));
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    float low = valueOf(bits), middle = low + (valueOf(bits + 1) - low) / 2;
    ASSERT_EQ(Half(low).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, 0.f)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(-std::nextafter(middle, INFINITY)).bits, 0x8001 + bits);
  }
  EXPECT_EQ(Half(INFINITY).bits, infinity);
  EXPECT_TRUE(std::isnan(float(Half(NAN))));
}

TEST(Half, EveryValueRoundsToNearestEven) {
  expectRoundsToNearestEven<Float16>(0x7c00);
  expectRoundsToNearestEven<BFloat16>(0x7f80);
  EXPECT_EQ(Float16(1.f).bits, 0x3c00);
  EXPECT_EQ(Float16(65520.f).bits, 0x7c00);
}

TEST(Shape, RefusesWhatIsPastItsLimits) {
  EXPECT_THAT(errorOf(Shape{2, -1}.validate()), HasSubstr("negative"));
  EXPECT_THAT(errorOf(Shape{1 << 30, 1 << 30, 1 << 30}.validate()),
              HasSubstr("2^48"));
  EXPECT_THAT(errorOf(Shape(std::vector<int64_t>(17, 1)).validate()),
              HasSubstr("limit is 16"));
}

TEST(Diagnostic, PrintsPlaceNotesAndHelp) {
  Diagnostic error{.location = {"a.cpp", 3, 7},
                   .message = "one\ntwo",
                   .notes = {{{"b.cpp", 1}, "here"}},
                   .help = {"fix it"}};
  EXPECT_EQ(
      toString(error),
      "a.cpp:3:7: error: one\n  two\nb.cpp:1: note: here\n  help: fix it");
  EXPECT_THAT(errorOf(toStatus(std::vector(20, error))),
              HasSubstr("and 12 more"));
}

TEST(Safetensors, KeepsEveryDTypeAndRefusesEveryTruncation) {
  NamedTensors tensors = {{"empty \"one\"", HostTensor({DType::F32, {0, 3}})}};
  for (int i = 0; i <= int(DType::F64); ++i) {
    HostTensor &tensor = tensors[toString(DType(i))] =
        HostTensor({DType(i), {2, 1}});
    tensor.bytes().back() = std::byte(1);
  }
  std::string path = ::testing::TempDir() + "weft-support-test.safetensors";
  ASSERT_TRUE(writeSafetensors(path, tensors).ok());
  EXPECT_TRUE(must(readSafetensors(path)) == tensors);

  std::string bytes = must(readFile(path));
  for (size_t size = 0; size < bytes.size(); size += 7) {
    ASSERT_TRUE(writeFile(path, bytes.substr(0, size)).ok());
    EXPECT_FALSE(readSafetensors(path).ok()) << size;
  }
  std::remove(path.c_str());
}

} // namespace
} // namespace weft::test
