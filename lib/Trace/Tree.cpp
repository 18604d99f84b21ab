#include "weft/Trace/Tree.h"

#include "llvm/ADT/StringSet.h"

namespace weft::detail {

std::string_view FlatTree::nextName(std::string_view &names) {
  names.remove_prefix(names.find_first_not_of(", "));
  std::string_view name = names.substr(0, names.find_first_of(", "));
  names.remove_prefix(name.size());
  return name;
}

const Tensor *FlatTree::find(const std::string &path, size_t hint) const {
  if (hint < leaves.size() && leaves[hint].path == path)
    return leaves[hint].tensor;
  auto found = std::ranges::find(leaves, path, &Leaf::path);
  return found == leaves.end() ? nullptr : found->tensor;
}

absl::Status FlatTree::checkPaths() const {
  llvm::StringSet<> seen;
  for (const Leaf &leaf : leaves)
    if (!seen.insert(leaf.path).second)
      return invalidArgument("two tensors have the path '", leaf.path,
                             "'\nhelp: leave the dots out of one map's keys");
  return absl::OkStatus();
}

void selectLeaves(const FlatTree &tree, std::string_view pattern, Site site) {
  auto matches = [&](const Leaf &leaf) {
    return matchesPattern(pattern, leaf.path);
  };
  Tensor others;
  if (std::ranges::none_of(tree.leaves, matches))
    others = Tensor::invalid("treeSelect: the pattern '" +
                                 std::string(pattern) + "' matches no tensor",
                             site);
  for (const Leaf &leaf : tree.leaves)
    if (!matches(leaf))
      *leaf.tensor = others;
}

/// A path that only one of the two trees has.
static const std::string *findMismatch(const FlatTree &a, const FlatTree &b) {
  for (auto [one, other] : {std::pair(&a, &b), std::pair(&b, &a)})
    for (size_t i = 0; i < one->leaves.size(); ++i)
      if (!other->find(one->leaves[i].path, i))
        return &one->leaves[i].path;
  return nullptr;
}

void mapLeaves(const std::vector<FlatTree> &trees, const LeafFunction &fn,
               Site site) {
  Tensor failure;
  for (const FlatTree &tree : trees)
    if (const std::string *path = findMismatch(trees[0], tree))
      failure = Tensor::invalid(
          "the trees differ: only some have a tensor at '" + *path + "'", site);

  std::vector<Tensor> column;
  for (size_t i = 0; i < trees[0].leaves.size(); ++i) {
    const Leaf &leaf = trees[0].leaves[i];
    column.clear();
    for (size_t t = 0; failure.empty() && t < trees.size(); ++t)
      column.push_back(*trees[t].leaves[i].tensor);
    *leaf.tensor = failure.empty() ? fn(leaf.path, column) : failure;
  }
}

} // namespace weft::detail
