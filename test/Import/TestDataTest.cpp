// StableHLO's own test programs. Each calls @inputs and @expected, and hands
// its result and the expected one to a custom call that names the comparison.

#include "Tensors.h"
#include "absl/strings/str_split.h"
#include "weft/Support/File.h"

#include <filesystem>
#include <regex>

namespace weft::test {
namespace {

std::vector<std::string> matchesOf(const std::string &text,
                                   const std::string &pattern, int group = 0) {
  std::regex expression(pattern);
  return {
      std::sregex_token_iterator(text.begin(), text.end(), expression, group),
      {}};
}

/// A test program whose main takes the inputs, and returns each pair that it
/// would have checked.
class Program {
public:
  explicit Program(const std::string &text) {
    enum : uint8_t { Before, Inside, After } place = Before;
    for (const std::string &line :
         std::vector<std::string>(absl::StrSplit(text, '\n'))) {
      if (place == Before)
        place =
            line.find("public @main") != std::string::npos ? Inside : Before;
      else if (place == After)
        rest += line + "\n";
      else if (line == "  }")
        place = After;
      else
        addToMain(line);
    }
  }

  std::vector<HostTensor> inputs() const {
    if (inputTypes.empty())
      return {};
    std::string types = absl::StrJoin(inputTypes, ", "), values;
    for (size_t i = 0; i < inputTypes.size(); ++i)
      absl::StrAppend(&values, i ? ", " : "", "%0#", i);
    return must(interpret(
        absl::StrCat("module {\nfunc.func @main() -> (", types, ") {\n%0:",
                     inputTypes.size(), " = call @inputs() : () -> (", types,
                     ")\nreturn ", values, " : ", types, "\n}\n", rest),
        "inputs", {}));
  }

  /// With `random`, the inputs are sharded over a mesh.
  std::string text(std::mt19937 *random) const {
    std::vector<std::string> arguments, names;
    for (const std::string &type : inputTypes) {
      names.push_back(absl::StrCat("%input", names.size()));
      arguments.push_back(absl::StrCat(
          names.back(), ": ", type, random ? shardingFor(type, *random) : ""));
    }
    std::string types = absl::StrJoin(inputTypes, ", "),
                results = absl::StrJoin(checkedTypes, ", ");
    return absl::StrCat(
        "module {\n", random ? "sdy.mesh @mesh = <[\"x\"=2, \"y\"=3]>\n" : "",
        "func.func @main(", absl::StrJoin(arguments, ", "), ") -> (", results,
        ") {\n", before,
        inputName.empty()
            ? ""
            : absl::StrCat(inputName, " = stablehlo.optimization_barrier ",
                           absl::StrJoin(names, ", "), " : ", types, "\n"),
        after, "return ", absl::StrJoin(checked, ", "), " : ", results, "\n}\n",
        rest);
  }

  std::vector<std::string> comparisons;
  bool sums = false;

private:
  void addToMain(const std::string &line) {
    std::vector types = matchesOf(line, "tensor<[^>]*>");
    if (line.find("call @inputs()") != std::string::npos) {
      inputName = matchesOf(line, R"(%\S+)")[0];
      inputTypes = types;
    } else if (std::vector check = matchesOf(line, R"(@check\.(\w+))", 1);
               !check.empty()) {
      comparisons.push_back(check[0]);
      checked.push_back(matchesOf(line, R"(@check\.\w+\(([^)]*)\))", 1)[0]);
      checkedTypes.insert(checkedTypes.end(), types.begin(), types.end());
    } else if (!line.starts_with("    return")) {
      (inputName.empty() ? before : after) += line + "\n";
      sums |= !matchesOf(line,
                         "dot_general|applies stablehlo.add|stablehlo.scatter")
                   .empty();
    }
  }

  static std::string shardingFor(const std::string &type,
                                 std::mt19937 &random) {
    std::vector<std::vector<std::string>> dims(std::ranges::count(type, 'x'));
    for (const char *axis : {"\"x\"", "\"y\""})
      if (!dims.empty() && random() % 4 != 0)
        dims[random() % dims.size()].emplace_back(axis);
    return absl::StrCat(" {sdy.sharding = #sdy.sharding<@mesh, [",
                        absl::StrJoin(dims, ", ",
                                      [](std::string *out, const auto &axes) {
                                        absl::StrAppend(
                                            out, "{", absl::StrJoin(axes, ", "),
                                            "}");
                                      }),
                        "]>}");
  }

  std::string before, after, rest, inputName;
  std::vector<std::string> inputTypes, checked, checkedTypes;
};

int digitsOf(DType dtype) { return propertiesOf(dtype).digits; }

double unitInLastPlace(double value, DType dtype) {
  int least = dtype == DType::F64 ? -1022 : dtype == DType::F16 ? -14 : -126;
  int exponent = std::clamp(std::ilogb(value), least, 1 - least);
  return std::ldexp(1, exponent + 1 - digitsOf(dtype));
}

NamedTensors run(const std::string &text, const std::string &name,
                 const std::vector<HostTensor> &inputs) {
  NamedTensors named;
  for (const HostTensor &input : inputs)
    named.emplace(absl::StrCat("arg", named.size()), input);
  return must(runNamed(Context().runtime(),
                       must(compile(text, name, {.uneven = Uneven::Pad})),
                       named));
}

/// For a program that is a sum of products of its float inputs: n x eps x the
/// sum of the terms' magnitudes.
std::vector<double> allowanceFor(const Program &program,
                                 const std::vector<HostTensor> &inputs,
                                 DType dtype) {
  std::vector<HostTensor> sizes, ones;
  for (const HostTensor &input : inputs) {
    Tensor x(input);
    bool isIndex =
        !isFloat(x.dtype()) &&
        program.text(nullptr).find("stablehlo.scatter") != std::string::npos;
    sizes.push_back(must(must(jit([&] {
                           return isIndex || x.dtype() == DType::Bool ? x
                                                                      : abs(x);
                         })())
                             .toHost()));
    ones.push_back(
        must(must(jit([&] { return isIndex ? x : onesLike(x); })()).toHost()));
  }
  auto resultFor = [&](const std::vector<HostTensor> &given) {
    return valuesOf(
        Tensor(must(interpret(program.text(nullptr), "terms", given))[0]));
  };
  std::vector<double> allowance = resultFor(sizes), counts = resultFor(ones);
  for (size_t i = 0; i < counts.size(); ++i)
    allowance[i] *=
        counts[i] > 1 ? std::ldexp(counts[i], 1 - digitsOf(dtype)) : 0;
  return allowance;
}

void expectRight(const Program &program, const std::string &name,
                 std::mt19937 *random) {
  std::vector inputs = program.inputs();
  NamedTensors results = run(program.text(random), name, inputs);
  for (size_t i = 0; const std::string &comparison : program.comparisons) {
    Tensor actual(results.at(absl::StrCat("result", i++))),
        expected(results.at(absl::StrCat("result", i++)));
    if (!isFloat(actual.dtype())) {
      ASSERT_TRUE(isNear(actual, expected, 0));
      continue;
    }
    std::vector<double> found = valuesOf(actual), wanted = valuesOf(expected),
                        allowance(found.size());
    if (program.sums)
      allowance = allowanceFor(program, inputs, actual.dtype());
    for (size_t j = 0; j < found.size(); ++j) {
      double limit = comparison == "expect_close"
                         ? 3 * unitInLastPlace(wanted[j], actual.dtype())
                     : comparison == "expect_almost_eq" ? 1e-3
                                                        : 0;
      ASSERT_TRUE(
          found[j] == wanted[j] ||
          (std::isnan(found[j]) && std::isnan(wanted[j])) ||
          (std::isfinite(wanted[j]) &&
           std::abs(found[j] - wanted[j]) <= std::max(limit, allowance[j])))
          << "element " << j << " is " << found[j] << ", not " << wanted[j];
    }
  }
}

TEST(StableHloTestData, GivesTheExpectedValuesWholeAndSharded) {
  if (!std::filesystem::is_directory(STABLEHLO_TESTDATA))
    GTEST_SKIP() << "needs the programs in " STABLEHLO_TESTDATA;
  std::set<std::string> paths;
  for (const std::filesystem::path &path :
       std::filesystem::directory_iterator(STABLEHLO_TESTDATA))
    if (path.extension() == ".mlir")
      paths.insert(path);
  std::mt19937 random(9);
  for (const std::string &path : paths) {
    std::string text = must(readFile(path));
    Program program(text);
    ASSERT_FALSE(program.comparisons.empty()) << path;
    for (int round = 0; round <= cases(1); ++round) {
      SCOPED_TRACE(path + (round > 0 ? ", sharded" : ""));
      EXPECT_NO_THROW(
          expectRight(program, path, round > 0 ? &random : nullptr));
    }
  }
  std::cout << paths.size() << " programs ran\n";
}

} // namespace
} // namespace weft::test
