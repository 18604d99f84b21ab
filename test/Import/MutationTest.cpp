// Damaged programs get an error or compile; none crashes or hangs the compiler.

#include "Tensors.h"
#include "absl/strings/str_split.h"
#include "weft/Support/File.h"

#include <filesystem>
#include <fstream>
#include <regex>
#include <unistd.h>

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<std::string>;

Tokens tokensOf(const std::string &text) {
  Tokens tokens;
  auto kindOf = [](char c) {
    return std::isdigit(c) ? 1 : std::isalpha(c) || c == '_' ? 2 : 0;
  };
  for (size_t i = 0; i < text.size(); ++i) {
    bool goesOn =
        i > 0 && kindOf(text[i]) != 0 &&
        (kindOf(text[i]) == kindOf(text[i - 1]) || tokens.back()[0] == '%' ||
         (tokens.back() != "x" && kindOf(tokens.back()[0]) == 2));
    bool leavesShape = goesOn && tokens.back() == "x";
    (goesOn && !leavesShape ? tokens.back() : tokens.emplace_back()) += text[i];
  }
  return tokens;
}

/// The tests' programs that compile: Weft's in every phase, and StableHLO's.
std::array<std::vector<Tokens>, 2> validPrograms() {
  std::set<std::string> paths;
  for (const fs::path &path : fs::recursive_directory_iterator("test"))
    if (path.extension() == ".mlir" || path.extension() == ".stablehlo")
      paths.insert(path);
  std::array<std::vector<Tokens>, 2> programs;
  for (const std::string &path : paths)
    for (const std::string &part : std::vector<std::string>(
             absl::StrSplit(must(readFile(path)), "// -----"))) {
      std::string text = std::regex_replace(part, std::regex("//.*"), "");
      if (compile(text, path).ok())
        programs[path.starts_with("test/Import")].push_back(tokensOf(text));
    }
  return programs;
}

/// Most changes keep the syntax, and so reach past the parser.
std::string mutate(Tokens tokens, std::mt19937 &random) {
  auto anyLike = [&](auto accepts) -> std::string & {
    size_t i = random() % tokens.size();
    for (int tries = 0;
         tries < 1000 && (tokens[i].empty() || !accepts(tokens[i])); ++tries)
      i = random() % tokens.size();
    return tokens[i];
  };
  auto oneOf = [&](const Tokens &all) { return all[random() % all.size()]; };
  auto isNumber = [](const std::string &token) {
    return std::isdigit(token[0]);
  };
  auto isValue = [](const std::string &token) { return token[0] == '%'; };
  auto isWord = [](const std::string &token) {
    return token.size() > 1 && std::isalpha(token[0]);
  };
  Tokens numbers = {"0",
                    "0",
                    "1",
                    "1",
                    "2",
                    "3",
                    "4",
                    "7",
                    "-1",
                    "17",
                    "65536",
                    "2147483648",
                    "281474976710656",
                    "9223372036854775807"},
         dtypes = {"i1",   "i8",  "i32",  "i64", "ui32",
                   "ui64", "f16", "bf16", "f32", "f64"};
  for (int changes = 1 + int(random() % 4 == 0); changes > 0; --changes) {
    switch (random() % 9) {
    case 0:
    case 1:
      anyLike(isNumber) = oneOf(numbers);
      break;
    case 2:
      std::ranges::replace(tokens, std::string(anyLike(isNumber)),
                           oneOf(numbers));
      break;
    case 3:
      std::ranges::replace(tokens,
                           std::string(anyLike([&](const std::string &token) {
                             return std::ranges::count(dtypes, token);
                           })),
                           oneOf(dtypes));
      break;
    case 4:
      anyLike(isValue) = std::string(anyLike(isValue));
      break;
    case 5:
      anyLike(isWord) = std::string(anyLike(isWord));
      break;
    case 6:
      anyLike(isNumber) += ", " + oneOf(numbers);
      break;
    case 7:
      for (size_t i = random() % tokens.size(),
                  end = std::min(tokens.size(), i + 1 + random() % 6);
           i < end; ++i)
        tokens[i].clear();
      break;
    default:
      tokens[random() % tokens.size()] = std::string(1, char(random()));
    }
  }
  return absl::StrJoin(tokens, "");
}

TEST(Mutation, NeverCrashesOrHangsTheCompiler) {
  std::array dialects = validPrograms();
  const char *given = std::getenv("WEFT_TEST_SEED");
  std::string last =
      absl::StrCat(::testing::TempDir(), "weft-mutation-", getpid(), ".mlir");
  std::cout << "should it crash, the program is in " << last << "\n"
            << std::flush;
  int compiled = 0, count = cases(1000);
  for (int first = given ? std::stoi(given) : 0, seed = first;
       seed < first + count; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Tokens> &programs = dialects[seed % 2];
    std::string text = mutate(programs[random() % programs.size()], random);
    std::ofstream(last) << text << "\n// seed " << seed << "\n";
    alarm(120);
    absl::Status status =
        compile(text, "mutation", {.warnings = Warnings::Ignore}).status();
    compiled += status.ok();
    EXPECT_THAT(errorOf(status), Not(HasSubstr("a fault in Weft")))
        << "seed " << seed;
  }
  alarm(0);
  fs::remove(last);
  EXPECT_GT(compiled, count / 20);
}

} // namespace
} // namespace weft::test
