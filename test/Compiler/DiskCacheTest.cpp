// Executables that are kept for later processes.

#include "Scratch.h"
#include "Tensors.h"
#include "weft/Executable/Format.h"
#include "weft/Support/File.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

struct DiskCache : ::testing::Test {
  std::vector<std::string> entries() const {
    std::vector<std::string> paths;
    for (const fs::directory_entry &entry : fs::directory_iterator(folder))
      paths.push_back(entry.path());
    return paths;
  }

  /// As a new process would.
  auto scaling(float factor, JitOptions options = {}) {
    options.context =
        Context({.cacheDirectory = folder, .sink = [&](const Diagnostic &d) {
                   warnings.push_back(toString(d));
                 }});
    return jit([=](const Tensor &x) { return sort(x * factor, 0); }, options);
  }

  /// Lines are part of the program, so each use must come from the same ones.
  std::string nameAfterTripling() {
    auto triple = scaling(3);
    EXPECT_THAT(valuesOf(must(triple(pair))), ElementsAre(3, 6));
    return must(triple.compile(pair)).executable().name;
  }

  Scratch scratch;
  std::string folder = std::string(scratch.path) + "/new/cache";
  std::vector<std::string> warnings;
  Tensor pair = Tensor::from(std::vector{2.f, 1.f}, {2});
};

TEST_F(DiskCache, AnEntryIsUsedAsItIs) {
  EXPECT_EQ(nameAfterTripling(), "main");
  ASSERT_EQ(entries().size(), 1);
  Executable stored = must(deserialize(must(readFile(entries()[0]))));
  stored.name = "from the cache";
  ASSERT_TRUE(writeFile(entries()[0], serialize(stored)).ok());
  EXPECT_EQ(nameAfterTripling(), "from the cache");
}

TEST_F(DiskCache, WhateverChangesTheExecutableChangesTheKey) {
  size_t count = 0;
  for (float factor : {3.f, std::nextafter(3.f, 4.f)})
    for (const Mesh &mesh : {Mesh(), Mesh{{"x", 2}}}) {
      EXPECT_THAT(valuesOf(must(scaling(factor, {.mesh = mesh})(pair))),
                  ElementsAre(factor, 2 * factor));
      EXPECT_EQ(entries().size(), ++count);
    }
  std::string text = must(scaling(3).emitIR(pair));
  std::vector<CompileOptions> all = {
      {},
      {.uneven = Uneven::Pad},
      {.machine = must(Topology::named("h100-8"))},
      {.memoryBytes = 1 << 20},
      {.deterministic = true}};
  if (hostSupports("x86-64-v2"))
    all.push_back({.instructionSet = "x86-64"});
  fs::remove_all(folder);
  for (count = 0; CompileOptions &options : all) {
    options.cacheDirectory = folder;
    must(compile(text, "test", options));
    EXPECT_EQ(entries().size(), ++count);
  }
}

TEST_F(DiskCache, EachGpuHasItsOwnEntry) {
  auto programFor = [](const std::string &target) {
    return "module attributes {weft.target = #weft.target<" + target + R"(>} {
      func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %0 = weft.neg %x : tensor<4xf32>
        return %0 : tensor<4xf32>
      }
    })";
  };
  for (size_t count = 0;
       auto [architecture, sizes] :
       {std::pair("sm_80", "multiprocessors 108 shared 101376"),
        {"sm_80", "multiprocessors 132 shared 101376"},
        {"sm_80", "multiprocessors 132 shared 102400"},
        {"sm_90", "multiprocessors 132 shared 102400"}}) {
    absl::StatusOr executable =
        compile(programFor(absl::StrCat("\"", architecture, "\" ", sizes)),
                "test", {.target = Target::Cuda, .cacheDirectory = folder});
    if (absl::IsFailedPrecondition(executable.status()))
      GTEST_SKIP() << "needs CUDA";
    EXPECT_THAT(must(executable).gpu.kernels[0].ptx,
                HasSubstr(absl::StrCat(".target ", architecture)));
    EXPECT_EQ(entries().size(), ++count);
  }
}

TEST_F(DiskCache, ADamagedEntryIsCompiledAgain) {
  nameAfterTripling();
  std::string path = entries()[0], whole = must(readFile(path)),
              flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string &damaged :
       {flipped, whole.substr(0, whole.size() - 1), std::string()}) {
    ASSERT_TRUE(writeFile(path, damaged).ok());
    nameAfterTripling();
    EXPECT_TRUE(must(readFile(path)) == whole);
  }
}

TEST_F(DiskCache, AnEntryRepeatsItsWarnings) {
  Tensor large = Tensor::abstract({DType::F32, {1 << 20}});
  JitOptions split{.mesh = {{"x", 2}}, .shardings = {{"arg0", {"x"}}}};
  for (int round = 0; round < 2; ++round)
    must(scaling(3, split).compile(large));
  ASSERT_EQ(warnings.size(), 2);
  EXPECT_EQ(warnings[0], warnings[1]);
  split.warnings = Warnings::AreErrors;
  EXPECT_THAT(errorOf(scaling(3, split).compile(large)), HasSubstr("gather"));
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(DiskCache, AFolderThatCannotBeWrittenOnlyDrawsAWarning) {
  folder = "/dev/null/cache";
  EXPECT_THAT(
      valuesOf(must(scaling(3, {.warnings = Warnings::AreErrors})(pair))),
      ElementsAre(3, 6));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot cache")));
}

} // namespace
} // namespace weft::test
