#include "Scratch.h"
#include "Tensors.h"

namespace weft::test {
namespace {

/// Token i is i.
std::string counted(int count, int width, bool isBigEndian = false) {
  std::string bytes(size_t(count) * width, 0);
  for (int i = 0; i < count; ++i)
    bytes[i * width + (isBigEndian ? width - 1 : 0)] = char(i);
  return bytes;
}

std::string numpyFile(const std::string &type, const std::string &shape,
                      const std::string &data,
                      const std::string &isFortran = "False") {
  std::string header =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': ", isFortran,
                   ", 'shape': (", shape, "), }\n");
  return std::string("\x93NUMPY\1\0", 8) + char(header.size()) + '\0' + header +
         data;
}

std::string llmcFile(int32_t magic, int32_t version, int32_t count,
                     const std::string &data) {
  std::array<int32_t, 256> header = {magic, version, count};
  return std::string(reinterpret_cast<char *>(header.data()), sizeof header) +
         data;
}

std::vector<std::pair<std::string, std::string>> goodFiles() {
  std::vector<std::pair<std::string, std::string>> files = {
      {"raw.bin", counted(100, 2)},
      {"gpt2.bin", llmcFile(20240520, 1, 100, counted(100, 2))},
      {"llama.bin", llmcFile(20240801, 7, 100, counted(100, 4))},
      {"rows.npy", numpyFile(">i4", "4, 25", counted(100, 4, true))}};
  for (const char *kind : {"<i", "<u"})
    for (int width : {1, 2, 4, 8})
      files.emplace_back("flat.npy", numpyFile(absl::StrCat(kind, width),
                                               "100,", counted(100, width)));
  return files;
}

TEST(TokenFile, EveryKindGivesTheSameTokens) {
  Scratch folder;
  for (const auto &[name, bytes] : goodFiles()) {
    put(folder / name, bytes);
    Corpus corpus = must(Corpus::open(folder / name));
    EXPECT_EQ(errorOf(corpus.check(100, 2, 8)), "no error");
    EXPECT_THAT(valuesOf(corpus.heldOutBatch(0, 1, 3).targets),
                ElementsAre(91, 92, 93))
        << name;
    EXPECT_THAT(errorOf(corpus.check(99, 2, 8)),
                HasSubstr("token 99 of '" + folder / name + "' is 99"));
    EXPECT_THAT(
        errorOf(corpus.check(100, 12, 8)),
        HasSubstr(name + "' has 100 tokens: too few for a batch of 12 x 8"));
  }
}

TEST(TokenFile, WhatIsWrongIsSaidWithTheFilesName) {
  Scratch folder;
  for (const auto &[name, bytes, error] :
       std::vector<std::array<std::string, 3>>{
           {"a.bin", "odd", "cannot hold 16-bit tokens"},
           {"a.bin", "", "too few"},
           {"a.bin", llmcFile(20240520, 1, 101, counted(100, 2)),
            "gives 101 tokens"},
           {"a.bin", llmcFile(20240520, 2, 100, counted(100, 2)),
            "unknown version"},
           {"a.npy", counted(100, 2), "not a .npy file"},
           {"a.npy", numpyFile("<f4", "100,", counted(100, 4)),
            "array of integers"},
           {"a.npy", numpyFile("<i4", "4, 25", counted(100, 4), "True"),
            "row-major"},
           {"a.npy", numpyFile("<i4", "9223372036854775807, 8", ""),
            "bytes follow it"},
           {"a.npy", numpyFile("|i1", "200,", counted(200, 1)), "is -128"}}) {
    put(folder / name, bytes);
    absl::StatusOr corpus = Corpus::open(folder / name);
    EXPECT_THAT(
        errorOf(corpus.ok() ? corpus->check(1000, 1, 4) : corpus.status()),
        AllOf(HasSubstr(error), HasSubstr(folder / name)));
  }
}

TEST(TokenFile, ADamagedOneIsRefusedOrGivesTokensOfTheVocabulary) {
  Scratch folder;
  std::mt19937 random(0);
  for (const auto &[name, bytes] : goodFiles())
    for (int i = 0; i < cases(200); ++i) {
      put(folder / name,
          mutate(bytes, random, name.ends_with("bin") ? 12 : 80));
      absl::StatusOr corpus = Corpus::open(folder / name);
      if (absl::Status status =
              corpus.ok() ? corpus->check(100, 2, 8) : corpus.status();
          !status.ok())
        ASSERT_THAT(errorOf(status), HasSubstr(folder / name));
      else
        ASSERT_THAT(
            valuesOf(corpus->trainingBatch(0, i, 2, 8).targets),
            ::testing::Each(AllOf(::testing::Ge(0), ::testing::Lt(100))));
    }
}

} // namespace
} // namespace weft::test
