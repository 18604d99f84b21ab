// Trees of tensors: structs, vectors, arrays, maps, tuples, pairs and
// optionals, nested as you like. Each tensor has a path, such as "layers.0.up".
// Numbers, enums, strings and shapes in a tree are static: jit compiles anew
// for each value.

#ifndef WEFT_TRACE_TREE_H
#define WEFT_TRACE_TREE_H

#include "weft/Sharding/Rules.h"
#include "weft/Trace/Layout.h"

#include <array>
#include <map>
#include <optional>
#include <tuple>

/// Makes a struct a tree. It must list every field, so that none can be missed
/// when jit decides whether it has seen the arguments before.
#define WEFT_FIELDS(...)                                                       \
  static constexpr std::string_view weftFieldNames() { return #__VA_ARGS__; }  \
  auto weftFields() const { return std::tie(__VA_ARGS__); }                    \
  auto weftFieldsMustListEveryField() const {                                  \
    [[maybe_unused]] const auto &[__VA_ARGS__] = *this;                        \
    return this;                                                               \
  }

namespace weft {

/// How a layer's weight is a matrix: its dimensions are so many of a stack, so
/// many of the input, and then those of the output.
struct MatrixDims {
  int stacked = 0;
  /// 0 for a tensor that is no such weight.
  int inputs = 0;
};

namespace detail {

struct Leaf {
  std::string path;
  /// Writable only if the tree is.
  Tensor *tensor;
};

template <class T>
inline const char TypeTag = 0;

/// A view of a tree's tensors, other than the empty ones.
class FlatTree {
public:
  FlatTree() = default;
  template <class T>
  explicit FlatTree(const T &tree, std::string_view name = "") {
    add(tree, name);
  }

  template <class T>
  void add(const T &node, std::string_view name) {
    size_t length = path.size();
    path.append(path.empty() || name.empty() ? "" : ".").append(name);
    visit(node);
    path.resize(length);
  }

  /// The leaf at `path`, looked for first at position `hint`.
  const Tensor *find(const std::string &path, size_t hint) const;

  /// Refuses two leaves at one path, which map keys with dots can bring about.
  absl::Status checkPaths() const;

  MatrixDims matrixOf(const Tensor *leaf) const {
    return matrices.contains(leaf) ? matrices.at(leaf) : MatrixDims();
  }

  std::vector<Leaf> leaves;
  /// Equal for trees of one type that differ only in their tensors.
  std::string structure;
  /// Is shown each struct, with the address of its type's TypeTag.
  std::function<void(const std::string &path, const void *tag,
                     const void *node)>
      onStruct;

private:
  template <class T>
  void visit(const T &node) {
    if constexpr (std::is_same_v<T, Tensor>) {
      structure += node.empty() ? '-' : 'T';
      if (!node.empty())
        leaves.push_back({path, const_cast<Tensor *>(&node)});
    } else if constexpr (std::is_floating_point_v<T>) {
      visit(std::bit_cast<uint64_t>(double(node)));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      structure.append(std::to_string(int64_t(node))).push_back(',');
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      visit(std::string_view(node).size());
      structure += node;
    } else if constexpr (requires { node.weftFields(); }) {
      static_assert(
          std::is_same_v<decltype(node.weftFieldsMustListEveryField()),
                         const T *>,
          "WEFT_FIELDS is not inherited: hold the base as a field instead");
      if (onStruct)
        onStruct(path, &TypeTag<T>, &node);
      std::string_view names = T::weftFieldNames();
      std::apply(
          [&](const auto &...fields) { (add(fields, nextName(names)), ...); },
          node.weftFields());
      if constexpr (requires {
                      node.weftMatrix();
                      &node.weight;
                    })
        matrices[&node.weight] = node.weftMatrix();
    } else if constexpr (requires {
                           node.has_value();
                           *node;
                         }) {
      visit(node.has_value());
      if (node.has_value())
        visit(*node);
    } else if constexpr (requires {
                           typename T::mapped_type;
                           typename T::key_compare;
                         }) {
      visit(node.size());
      for (const auto &[key, value] : node) {
        visit(key);
        add(value, nameOf(key));
      }
    } else if constexpr (std::ranges::random_access_range<T> &&
                         !std::ranges::view<T>) {
      visit(std::ranges::size(node));
      for (size_t i = 0; const auto &element : node)
        add(element, std::to_string(i++));
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      [[maybe_unused]] size_t i = 0;
      std::apply(
          [&](const auto &...parts) { (add(parts, std::to_string(i++)), ...); },
          node);
    } else {
      static_assert(
          sizeof(T) == 0,
          "this type is not a tree: add WEFT_FIELDS(...) to the struct, and "
          "hold tensors by value in vectors, std::maps, tuples or optionals");
    }
  }

  static std::string_view nextName(std::string_view &names);
  static std::string nameOf(const std::string &key) { return key; }
  static std::string nameOf(int64_t key) { return std::to_string(key); }

  std::string path;
  std::map<const Tensor *, MatrixDims> matrices;
};

using LeafFunction = std::function<Tensor(const std::string &path,
                                          const std::vector<Tensor> &leaves)>;

/// Replaces each leaf of the first tree with `fn` of it and its like in the
/// others.
void mapLeaves(const std::vector<FlatTree> &trees, const LeafFunction &fn,
               Site site);

void selectLeaves(const FlatTree &tree, std::string_view pattern, Site site);

template <class Fn, size_t... I>
Tensor callOnLeaves(Fn &fn, const std::string &path,
                    const std::vector<Tensor> &leaves,
                    std::index_sequence<I...>) {
  if constexpr (requires { fn(leaves[I]...); })
    return fn(leaves[I]...);
  else
    return fn(path, leaves[I]...);
}

template <class Fn, class T, class... Others>
T mapTrees(Site site, Fn &fn, T tree, const Others &...others) {
  auto call = [&](const std::string &path, const std::vector<Tensor> &leaves) {
    return callOnLeaves(fn, path, leaves,
                        std::index_sequence_for<T, Others...>());
  };
  mapLeaves({FlatTree(tree), FlatTree(others)...}, call, site);
  return tree;
}

} // namespace detail

/// Applies `fn` to each tensor, or to the tensors at one path in several trees.
/// If `fn` takes one more parameter, the path comes first.
template <class Fn, class T>
T treeMap(Fn fn, const T &tree) {
  return detail::mapTrees({}, fn, tree);
}
template <class Fn, class T>
T treeMap(Fn fn, const T &a, const T &b, Site site = {}) {
  return detail::mapTrees(site, fn, a, b);
}
template <class Fn, class T>
T treeMap(Fn fn, const T &a, const T &b, const T &c, Site site = {}) {
  return detail::mapTrees(site, fn, a, b, c);
}

/// Each tensor and its path, in order.
template <class T>
std::vector<std::pair<std::string, Tensor>> treeLeaves(const T &tree) {
  std::vector<std::pair<std::string, Tensor>> leaves;
  for (const detail::Leaf &leaf : detail::FlatTree(tree).leaves)
    leaves.emplace_back(leaf.path, *leaf.tensor);
  return leaves;
}

/// Each struct of the type `Node` in the tree, and its path.
template <class Node, class T>
std::vector<std::pair<std::string, Node *>> treeFind(T &tree) {
  static_assert(!std::is_const_v<T>, "the pointers can change the tree");
  std::vector<std::pair<std::string, Node *>> found;
  detail::FlatTree walk;
  walk.onStruct = [&](const std::string &path, const void *tag,
                      const void *node) {
    if (tag == &detail::TypeTag<Node>)
      found.emplace_back(path, static_cast<Node *>(const_cast<void *>(node)));
  };
  walk.add(tree, "");
  return found;
}

/// The weights of the tree's layers, by path. A struct is a layer if it has a
/// `weight`, and a method `weftMatrix` that returns its MatrixDims.
template <class T>
std::map<std::string, MatrixDims> treeMatrices(const T &tree) {
  std::map<std::string, MatrixDims> matrices;
  detail::FlatTree flat(tree);
  for (const detail::Leaf &leaf : flat.leaves)
    if (MatrixDims dims = flat.matrixOf(leaf.tensor); dims.inputs > 0)
      matrices[leaf.path] = dims;
  return matrices;
}

/// How many elements the tensors have together.
template <class T>
int64_t treeSize(const T &tree) {
  int64_t size = 0;
  for (const detail::Leaf &leaf : detail::FlatTree(tree).leaves)
    size += leaf.tensor->shape().elements();
  return size;
}

/// Keeps the tensors whose path matches `pattern`, in which `*` stands for any
/// text. The others become empty. It is an error if none matches.
template <class T>
T treeSelect(T tree, std::string_view pattern, Site site = {}) {
  detail::selectLeaves(detail::FlatTree(tree), pattern, site);
  return tree;
}

/// `base`, with the tensors that `changes` has at the same paths.
template <class T>
T treeMerge(const T &changes, const T &base) {
  detail::FlatTree given(changes);
  size_t hint = 0;
  return treeMap(
      [&](const std::string &path, const Tensor &leaf) {
        const Tensor *change = given.find(path, hint);
        hint += change != nullptr;
        return change ? *change : leaf;
      },
      base);
}

/// Inside jit: stacks the tensors at each path along a new first dimension.
template <class T>
T treeStack(std::vector<T> trees, Site site = {}) {
  if (trees.empty()) {
    Tensor::invalid("treeStack: expected at least one tree", site);
    return T();
  }
  detail::mapLeaves(
      {trees.begin(), trees.end()},
      [&](const std::string &, const std::vector<Tensor> &leaves) {
        return stack(leaves, 0, site);
      },
      site);
  return std::move(trees[0]);
}

/// The tree with its types and logical axes, but no data.
template <class T>
T abstractOf(const T &tree) {
  return treeMap(
      [](const Tensor &leaf) {
        return leaf.ok()
                   ? Tensor::abstract(leaf.type()).named(leaf.logicalAxes())
                   : leaf;
      },
      tree);
}

} // namespace weft

#endif // WEFT_TRACE_TREE_H
