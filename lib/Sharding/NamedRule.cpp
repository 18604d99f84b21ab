#include "weft/Sharding/NamedRule.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "weft/Support/Status.h"

#include <algorithm>

namespace weft {

using Words = NamedRule::Words;

constexpr const char *RowCount = "rows";

bool isIdentifier(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(
             name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::map<std::string, int64_t> BoundRule::sizes() const {
  std::map<std::string, int64_t> all;
  for (size_t f = 0; f < words.size(); ++f) {
    if (words[f] == NamedRule::Anonymous || NamedRule::isShifted(words[f]))
      continue;
    all.try_emplace(isIdentifier(words[f]) ? words[f] : RowCount, 1)
        .first->second *= rule.factors[f].size;
  }
  all.try_emplace(RowCount, 1);
  return all;
}

static int mapsIn(const Words &words) {
  return int(std::ranges::find_if_not(words, NamedRule::isMapped) -
             words.begin());
}

static bool hasRows(const Words &words) {
  return std::ranges::count(words, NamedRule::Rows) > 0;
}

static absl::StatusOr<std::vector<Words>> parseSide(const std::string &text) {
  std::vector<Words> tensors;
  for (absl::string_view part : absl::StrSplit(text, ',')) {
    const Words &words = tensors.emplace_back(
        absl::StrSplit(part, absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty()));
    for (int i = mapsIn(words), first = i; i < std::ssize(words); ++i) {
      const std::string &word = words[i];
      if (word == NamedRule::Rows
              ? i > first
              : !isIdentifier(word.substr(NamedRule::isShifted(word))))
        return invalidArgument("expected a name, '_' or a leading '...' in the "
                               "rule, but found '",
                               word, "'");
      if (word == RowCount)
        return invalidArgument("'rows' stands for '...' in kernels, so the "
                               "rule cannot give a dimension that name");
    }
    for (const std::string &word : words)
      if (word != NamedRule::Anonymous && std::ranges::count(words, word) > 1)
        return invalidArgument("the rule gives one tensor the dimension '",
                               word,
                               "' twice\nhelp: write '_' for one of them");
  }
  return tensors;
}

absl::StatusOr<NamedRule> NamedRule::parse(std::string_view text) {
  std::vector<std::string> sides = absl::StrSplit(std::string(text), "->");
  if (sides.size() != 2)
    return invalidArgument("expected a rule such as \"b s d, d -> b s d\", but "
                           "found \"",
                           std::string(text), "\"");
  NamedRule rule;
  WEFT_ASSIGN_OR_RETURN(rule.operands, parseSide(sides[0]));
  WEFT_ASSIGN_OR_RETURN(rule.results, parseSide(sides[1]));
  // Every result has each dimension of vmap, and an operand some of them.
  const Words &first = rule.results[0];
  for (const auto *tensors : {&rule.operands, &rule.results})
    for (const Words &words : *tensors) {
      auto next = first.begin(), end = next + rule.mapCount();
      bool fits = tensors == &rule.operands || mapsIn(words) == rule.mapCount();
      for (int i = 0; i < mapsIn(words); ++i)
        fits &= (next = std::find(next, end, words[i])) != end;
      if (!fits)
        return invalidArgument("only vmap may put a '#' in a rule");
    }
  return rule;
}

std::string NamedRule::str() const {
  auto join = [](const std::vector<Words> &tensors) {
    return absl::StrJoin(tensors, ", ",
                         [](std::string *out, const Words &words) {
                           *out += absl::StrJoin(words, " ");
                         });
  };
  return join(operands) + " -> " + join(results);
}

int NamedRule::mapCount() const { return mapsIn(results[0]); }

bool NamedRule::mapsOnlyRows() const {
  auto fits = [&](const Words &words) {
    return mapsIn(words) == (hasRows(words) ? mapCount() : 0);
  };
  return std::ranges::all_of(operands, fits) &&
         std::ranges::all_of(results, fits);
}

namespace {

class Binder {
public:
  absl::StatusOr<FactorRule::Dims>
  bind(const std::string &name, const Words &words, const Shape &shape) {
    int64_t named = std::ssize(words) - hasRows(words);
    if (hasRows(words) ? shape.rank() < named : shape.rank() != named)
      return invalidArgument("the rule gives ", name, " the dimensions \"",
                             absl::StrJoin(words, " "), "\", but it has shape ",
                             toString(shape));
    FactorRule::Dims dims;
    for (const std::string &word : words) {
      const auto *first = shape.begin() + dims.size();
      Shape sizes(first,
                  first + (word == NamedRule::Rows ? shape.rank() - named : 1));
      if (word == NamedRule::Anonymous || !known.contains(word))
        known[word] = {name, sizes, addFactors(word, sizes)};
      const Use &use = known[word];
      if (NamedRule::isShifted(word)) {
        int64_t &size = bound.rule.factors[use.dims[0][0]].size;
        size = std::max(size, sizes[0]);
      } else if (use.sizes != sizes)
        return invalidArgument("'", word, "' is ", toString(use.sizes), " in ",
                               use.tensor, ", but ", toString(sizes), " in ",
                               name);
      dims.insert(dims.end(), use.dims.begin(), use.dims.end());
    }
    return dims;
  }

  BoundRule bound;

private:
  FactorRule::Dims addFactors(const std::string &word, const Shape &sizes) {
    FactorRule::Dims dims;
    for (int64_t size : sizes) {
      dims.push_back(bound.rule.add(size, FactorRule::Kind::Whole));
      bound.words.push_back(word);
    }
    return dims;
  }

  /// The first tensor that has a word.
  struct Use {
    std::string tensor;
    Shape sizes;
    FactorRule::Dims dims;
  };
  std::map<std::string, Use> known;
};

} // namespace

absl::StatusOr<BoundRule>
NamedRule::bind(absl::Span<const Shape> operandShapes,
                absl::Span<const Shape> resultShapes) const {
  Binder binder;
  auto bindAll = [&](const char *side, const std::vector<Words> &tensors,
                     absl::Span<const Shape> shapes,
                     std::vector<FactorRule::Dims> &dims) -> absl::Status {
    if (tensors.size() != shapes.size())
      return invalidArgument(
          "the rule \"", str(), "\" has ", tensors.size(), " ", side,
          tensors.size() == 1 ? "" : "s", ", but there ",
          shapes.size() == 1 ? "is " : "are ", shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(
          dims.emplace_back(),
          binder.bind(absl::StrCat(side, " ", i), tensors[i], shapes[i]));
    }
    return absl::OkStatus();
  };
  FactorRule &rule = binder.bound.rule;
  WEFT_RETURN_IF_ERROR(
      bindAll("input", operands, operandShapes, rule.operands));
  if (!resultShapes.empty())
    WEFT_RETURN_IF_ERROR(
        bindAll("output", results, resultShapes, rule.results));
  return std::move(binder.bound);
}

} // namespace weft
