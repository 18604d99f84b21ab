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

template <class Token>
std::string drawn(uint32_t vocabulary) {
  std::mt19937 random(0);
  std::vector<Token> tokens(1 << 16);
  for (Token &token : tokens)
    token = Token(random() % vocabulary);
  return {reinterpret_cast<char *>(tokens.data()),
          tokens.size() * sizeof(Token)};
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
      {"RAW.BIN", counted(100, 2)},
      {"raw.tokens", counted(100, 2)},
      {"wide.bin", counted(100, 4)},
      {"wider.dat", counted(100, 8)},
      {"T.NPY", numpyFile("<i4", "100,", counted(100, 4))},
      {"npy.bin", numpyFile("<i4", "100,", counted(100, 4))},
      {"nameless", llmcFile(20240520, 1, 100, counted(100, 2))},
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
           {"a.bin", counted(100, 2) + "!", "cannot hold 16-bit tokens"},
           {"a.bin", counted(100, 4) + "!!", "cannot hold 32-bit tokens"},
           {"a.bin", counted(100, 4, true), "big-endian"},
           {"a.bin", counted(99, 4) + "\x9c\xff\xff\xff", "is -100"},
           {"a.bin", "\x1f\x8b\x08" + counted(100, 2), "gzip"},
           {"a.txt", "\x28\xb5\x2f\xfd" + counted(100, 2), "zstd"},
           {"a.txt", counted(100, 2), "not plain text"},
           {"a.txt", "\xff\xfe" + std::string(200, 'N'), "is UTF-16"},
           {"a.bin", "\xff\xfe" + counted(100, 2), "is UTF-16"},
           {"a.pkl", "\x80\x03]" + std::string(999, 'N') + ".", "a pickle"},
           {"a.tfrecord", std::string("\xe7\3\0\0", 4) + std::string(999, 'N'),
            "not plain text"},
           {"a.bin", drawn<uint8_t>(65), "8-bit tokens"},
           {"a.bin", "\x78\x9c" + drawn<uint8_t>(256), "zlib"},
           {"a.bin", drawn<float>(50257), "holds floats"},
           {"a.bin", drawn<double>(50257), "holds floats"},
           {"a.txt", "version https://git-lfs.github.com", "git lfs pull"},
           {"a.bin", std::string("\x10\0\0\0\0\0\0\0{\"", 10), "safetensors"},
           {"a.bin", llmcFile(20240520, 1, 50, counted(100, 2)),
            "do not join shards"},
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

/// Two small 16-bit tokens also read as one plausible 32-bit token.
TEST(TokenFile, TheWidthOfBareTokensIsFoundForAnyVocabulary) {
  Scratch folder;
  std::mt19937 random(0);
  for (uint64_t vocabulary : {2, 4, 65, 300, 50257, 65536, 70000, 1 << 24})
    for (int width : {2, 4, 8}) {
      if (width == 2 && vocabulary > 65536)
        continue;
      std::string bytes;
      std::vector<double> tokens;
      for (uint64_t token = 0; tokens.size() < 5000;
           token = random() % vocabulary) {
        tokens.push_back(double(token));
        bytes.append(reinterpret_cast<char *>(&token), width);
      }
      put(folder / "a.bin", bytes);
      Corpus corpus = must(Corpus::open(folder / "a.bin"));
      EXPECT_EQ(corpus.describe(), absl::StrCat("5000 tokens (bare integers, ",
                                                8 * width, "-bit)"))
          << vocabulary;
      EXPECT_EQ(valuesOf(corpus.heldOutBatch(0, 1, 9).inputs),
                std::vector(&tokens[4500], &tokens[4509]));
    }
}

TEST(TokenFile, TextIsTextInAnyEncodingThatExtendsAscii) {
  Scratch folder;
  std::string prose;
  for (int i = 0; i < 20; ++i)
    prose += "\2warp\tand \xd1\x83\xd1\x82\xd0\xbe\xd0\xba, caf\xe9\r\n";
  for (const std::string &bytes : {prose, "\xef\xbb\xbf" + prose})
    for (const char *name : {"book.txt", "book", "book.bin"}) {
      put(folder / name, bytes);
      Corpus corpus = must(Corpus::open(folder / name));
      EXPECT_TRUE(corpus.isText());
      EXPECT_EQ(corpus.fingerprint(), Corpus::fromText(prose).fingerprint());
    }
}

TEST(TokenFile, ShardsReadAsTheOneFileThatTheyMake) {
  Scratch folder, other;
  std::string all = counted(100, 2);
  put(other / "whole.bin", all);
  put(folder / "part_2.bin", llmcFile(20240520, 1, 37, all.substr(0, 74)));
  put(folder / "part_9.npy", numpyFile("<u2", "0,", ""));
  put(folder / "part_10.bin", all.substr(74, 114));
  put(folder / "part_11.npy", numpyFile("<u2", "6,", all.substr(188)));
  put(folder / "part_3.bin", "");
  put(folder / "README.md", "Four shards.");
  put(folder / ".hidden", counted(9, 2));
  Corpus whole = must(Corpus::open(other / "whole.bin"));
  for (const std::string &path :
       {folder.path, folder / "part_*",
        folder / "part_?.*," + folder / "part_1?.*"}) {
    Corpus corpus = must(Corpus::open(path));
    EXPECT_THAT(corpus.describe(), HasSubstr("100 tokens in 4 files"));
    EXPECT_EQ(corpus.fingerprint(), whole.fingerprint());
    EXPECT_THAT(errorOf(corpus.check(98, 2, 8)),
                HasSubstr("token 4 of '" + folder / "part_11.npy' is 98"));
    for (int step = 0; step < 20; ++step)
      EXPECT_TRUE(isNear(corpus.trainingBatch(1, step, 3, 11).targets,
                         whole.trainingBatch(1, step, 3, 11).targets, 0));
    EXPECT_THAT(valuesOf(corpus.heldOutBatch(0, 2, 5).targets),
                ElementsAre(91, 92, 93, 94, 95, 96, 97, 98, 99, -1));
  }
  EXPECT_THAT(must(Corpus::open(folder.path)).describe(),
              HasSubstr("leaving out " + folder / "README.md"));
  EXPECT_THAT(errorOf(Corpus::open(folder / "*")), HasSubstr("cannot join"));
  EXPECT_THAT(errorOf(Corpus::open(folder / "*.dat")),
              HasSubstr("no file matches"));
  put(folder / "book.txt", std::string(1 << 17, 'N'));
  EXPECT_THAT(errorOf(Corpus::open(folder.path)), HasSubstr("holds both"));
  put(folder / "part_12.bin.gz", "\x1f\x8b\x08");
  EXPECT_THAT(errorOf(Corpus::open(folder.path)), HasSubstr("gzip"));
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
