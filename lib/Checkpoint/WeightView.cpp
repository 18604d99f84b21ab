#include "WeightView.h"

#include "absl/strings/str_replace.h"

namespace weft::checkpoint {

/// The rule's name for `path`, with the number filled in.
static std::optional<std::string> nameFor(const WeightRule &rule,
                                          const std::string &path) {
  size_t mark = rule.path.find('#');
  if (mark == std::string::npos)
    return path == rule.path ? std::optional(rule.name) : std::nullopt;
  std::string rest = path.substr(std::min(mark, path.size())),
              number = rest.substr(0, rest.find_first_not_of("0123456789"));
  if (number.empty() || absl::StrReplaceAll(rule.path, {{"#", number}}) != path)
    return std::nullopt;
  return absl::StrReplaceAll(rule.name, {{"#", number}});
}

static absl::StatusOr<WeightView>
viewFor(const WeightRule &rule, const std::string &name, const Shape &leaf) {
  WeightView view{.isStack = name.find('#') != std::string::npos};
  int rank = leaf.rank() - view.isStack, rows = rule.rowDims.value_or(0);
  if (rows < 0 || rows > rank || rule.part < 0 || rule.part >= rule.parts ||
      (rule.parts > 1 && rank == 0) ||
      leaf.elements() > Shape::MaxElements / rule.parts)
    return invalidArgument("has the shape ", toString(leaf),
                           ", which its rule does not fit");
  view.shape = Shape(leaf.begin() + view.isStack, leaf.end());
  for (int64_t i = 0; i < (view.isStack ? leaf[0] : 1); ++i)
    view.names.push_back(absl::StrReplaceAll(name, {{"#", absl::StrCat(i)}}));

  // Each dimension in the file is a run of the leaf's.
  std::vector<Shape> runs;
  for (int d = 0; d < rank; ++d) {
    if (d == 0 || d == rows || !rule.rowDims)
      runs.emplace_back();
    runs.back().push_back(view.shape[d]);
  }
  std::vector<int64_t> sizes;
  sizes.reserve(runs.size());
  for (const Shape &run : runs)
    sizes.push_back(run.elements() * (&run == &runs.back() ? rule.parts : 1));
  if (rule.transpose)
    std::ranges::reverse(sizes);
  view.stored = sizes;
  std::vector<int64_t> steps = view.stored.strides();
  if (rule.transpose)
    std::ranges::reverse(steps);
  for (size_t i = 0; i < runs.size(); ++i)
    for (int64_t stride : runs[i].strides())
      view.strides.push_back(stride * steps[i]);
  view.offset =
      rank == 0 ? 0 : rule.part * runs.back().elements() * steps.back();
  return view;
}

absl::StatusOr<WeightView> WeightView::of(const WeightTable &table,
                                          const std::string &path,
                                          const Shape &shape) {
  for (const WeightRule &rule : table.rules)
    if (std::optional name = nameFor(rule, path))
      return viewFor(rule, *name, shape);
  return invalidArgument("has no rule");
}

} // namespace weft::checkpoint
