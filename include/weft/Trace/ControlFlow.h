// Branches and loops that are decided at run time. Their functions are traced
// once, and may use any tensor around them. A tensor made inside one gets out
// only as a result.

#ifndef WEFT_TRACE_CONTROLFLOW_H
#define WEFT_TRACE_CONTROLFLOW_H

#include "weft/Trace/Tree.h"

namespace weft {

struct ScanOptions {
  /// Needed only if there is no tensor to scan over.
  std::optional<int64_t> length;
  /// From the last slice to the first. The stacks keep the order of the slices.
  bool reverse = false;
};

namespace detail {

/// Traces a region, and returns a view of its result, which it must keep alive.
using Region = std::function<FlatTree()>;

/// The results replace the leaves of the first branch's tree.
void traceSwitch(const Tensor &index, bool isCond,
                 const std::vector<Region> &branches, Site site);
/// `carry` and `slices` become the body's arguments, and `carry` then the
/// result.
void traceScan(const FlatTree &carry, const FlatTree &slices,
               const ScanOptions &options,
               const std::function<std::pair<FlatTree, FlatTree>()> &body,
               Site site);
void traceWhile(const FlatTree &carry, const Tensor &first,
                const std::function<std::pair<Tensor, FlatTree>()> &body,
                Site site);

template <class Result>
Result runSwitch(const Tensor &index, bool isCond,
                 const std::vector<std::function<Result()>> &branches,
                 Site site) {
  std::vector<std::optional<Result>> results(branches.size());
  std::vector<Region> regions;
  for (size_t i = 0; i < branches.size(); ++i)
    regions.emplace_back(
        [&, i] { return FlatTree(results[i].emplace(branches[i]())); });
  traceSwitch(index, isCond, regions, site);
  return results.empty() ? Result() : *std::move(results[0]);
}

} // namespace detail

/// Runs one of two functions, which take nothing and return trees of the same
/// paths, shapes and dtypes. `predicate` is a bool scalar.
template <class OnTrue, class OnFalse>
auto cond(const Tensor &predicate, OnTrue onTrue, OnFalse onFalse,
          Site site = {}) {
  return detail::runSwitch<decltype(onTrue())>(predicate, true,
                                               {onFalse, onTrue}, site);
}

/// Runs the branch at `index`, an integer scalar that is clamped to those that
/// there are.
template <class Result = Tensor>
Result switchOn(
    const Tensor &index,
    const std::type_identity_t<std::vector<std::function<Result()>>> &branches,
    Site site = {}) {
  return detail::runSwitch(index, false, branches, site);
}

/// Calls `fn(carry, x)` for each slice `x` of the tree `xs` along its first
/// dimension. `fn` returns the pair of the next carry and a tree `y`. The
/// result is the pair of the last carry and the stacked `y`.
template <class Fn, class Carry, class Xs>
auto scan(Fn fn, Carry carry, Xs xs, const ScanOptions &options = {},
          Site site = {}) {
  std::optional<decltype(fn(carry, xs))> iteration;
  detail::traceScan(
      detail::FlatTree(carry), detail::FlatTree(xs), options,
      [&] {
        auto &[next, y] =
            iteration.emplace(fn(std::as_const(carry), std::as_const(xs)));
        return std::pair(detail::FlatTree(next), detail::FlatTree(y));
      },
      site);
  return std::pair(std::move(carry), std::get<1>(*std::move(iteration)));
}

/// A scan whose function returns only the next carry, as for a stack of layers.
template <class Fn, class Carry, class Xs>
Carry fold(Fn fn, Carry carry, Xs xs, const ScanOptions &options = {},
           Site site = {}) {
  return scan(
             [&](const Carry &c, const Xs &x) {
               return std::pair<Carry, Tensor>(fn(c, x), {});
             },
             std::move(carry), std::move(xs), options, site)
      .first;
}

/// Replaces `carry` with `body(carry)` for as long as `condition(carry)`, a
/// bool scalar, is true. It cannot be differentiated.
template <class Condition, class Body, class Carry>
Carry whileLoop(Condition condition, Body body, Carry carry, Site site = {}) {
  std::optional<Carry> next;
  detail::traceWhile(
      detail::FlatTree(carry), condition(std::as_const(carry)),
      [&] {
        next = body(std::as_const(carry));
        return std::pair<Tensor, detail::FlatTree>(
            condition(std::as_const(*next)), detail::FlatTree(*next));
      },
      site);
  return carry;
}

} // namespace weft

#endif // WEFT_TRACE_CONTROLFLOW_H
