// Rules about the source tree itself.

#include "Testing.h"
#include "absl/strings/str_split.h"
#include "weft/Support/File.h"

#include <filesystem>
#include <regex>

namespace weft::test {
namespace {

namespace fs = std::filesystem;

const fs::path root = fs::current_path();

std::vector<fs::path> filesIn(const fs::path &folder,
                              const std::string &pattern) {
  std::vector<fs::path> files;
  for (const fs::path &path : fs::recursive_directory_iterator(root / folder))
    if (std::regex_match(path.extension().string(), std::regex(pattern)))
      files.push_back(path);
  EXPECT_FALSE(files.empty()) << folder;
  return files;
}

std::vector<std::string> capturesOf(const std::string &pattern,
                                    const std::string &text) {
  std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1),
          {}};
}

TEST(Project, LayersIncludeOnlyThoseBelow) {
  std::vector layers = capturesOf(R"(add_subdirectory\((\w+)\))",
                                  must(readFile(root / "lib/CMakeLists.txt")));
  for (auto layer = layers.begin(); layer != layers.end(); ++layer) {
    bool usesMlir = layer >= std::ranges::find(layers, "Dialect") &&
                    layer <= std::ranges::find(layers, "Trace");
    for (const char *side : {"include/weft", "lib"})
      for (const fs::path &file :
           filesIn(fs::path(side) / *layer, R"(\.h|\.cpp)")) {
        std::string text = must(readFile(file));
        for (const std::string &used :
             capturesOf(R"(#include "weft/(\w+)/)", text))
          EXPECT_LE(std::ranges::find(layers, used), layer)
              << file << " includes " << used;
        EXPECT_TRUE(usesMlir ||
                    capturesOf(R"(#include "(mlir|llvm)/)", text).empty())
            << file;
      }
  }
}

std::string withoutSpaces(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  return text;
}

/// The examples and lit tests are built and run, so the docs' code is too.
TEST(Project, CodeInTheDocsComesFromTestedFiles) {
  std::string tested;
  for (const char *folder : {"docs/examples", "test"})
    for (const fs::path &file : filesIn(folder, R"(\.cpp|\.txt|\.mlir|\.py)"))
      tested += withoutSpaces(must(readFile(file)));
  std::vector pages = filesIn("docs", R"(\.md)");
  pages.push_back(root / "README.md");
  for (const fs::path &page : pages)
    for (const std::string &part :
         std::vector<std::string>(absl::StrSplit(must(readFile(page)), "```")))
      for (std::string language : {"cpp\n", "cmake\n", "mlir\n", "python\n"})
        EXPECT_TRUE(!part.starts_with(language) ||
                    tested.find(withoutSpaces(part.substr(language.size()))) !=
                        std::string::npos)
            << page << " has code that no test runs:\n"
            << part;
}

TEST(Project, EachPassHasALitTest) {
  std::string definitions;
  for (const fs::path &file : filesIn("include/weft/Transforms", R"(\.td)"))
    definitions += must(readFile(file));
  std::vector flags =
      capturesOf(R"re(: Weft_Pass<"([a-z-]+)">)re", definitions);
  EXPECT_FALSE(flags.empty());
  std::vector<std::string> tested;
  for (const fs::path &file : filesIn("test/Transforms", R"(\.mlir)"))
    tested.push_back(file.stem());
  EXPECT_THAT(flags, ::testing::IsSubsetOf(tested));
}

TEST(Project, NoFolderOfTheLibraryIsCrowded) {
  std::map<fs::path, int> counts;
  for (const fs::path &file : filesIn("lib", R"(\..+)"))
    ++counts[file.parent_path()];
  for (const auto &[folder, count] : counts)
    EXPECT_LE(count, 30) << folder;
}

} // namespace
} // namespace weft::test
