// Turns a function on tensors into a program for a mesh.

#ifndef WEFT_TRACE_JIT_H
#define WEFT_TRACE_JIT_H

#include "weft/Trace/Compiled.h"
#include "weft/Trace/JitOptions.h"
#include "weft/Trace/Signature.h"
#include "weft/Trace/Tree.h"

namespace weft {

class ImportedFunction;

namespace detail {

/// Remembers whether the caller gave the argument up.
template <class T>
class Argument {
public:
  Argument(const T &value) : pointer(&value) {}
  Argument(T &&value) : pointer(&value), isDonated(true) {}
  template <class From>
    requires(!std::is_same_v<std::decay_t<From>, T> &&
             std::is_convertible_v<From, T>)
  Argument(From &&value) : converted(std::forward<From>(value)) {}

  const T &get() const { return converted ? *converted : *pointer; }

private:
  std::optional<T> converted;
  const T *pointer = nullptr;

public:
  bool isDonated = false;
};

/// One call, with its types erased.
struct Call {
  struct Traced {
    std::shared_ptr<const void> result;
    FlatTree leaves;
  };
  /// Turns the leaves of a copy of the arguments into the program's.
  using Bind = std::function<void(const FlatTree &)>;

  Site site;
  size_t argumentCount = 0;
  FlatTree arguments;
  /// For each leaf.
  std::vector<bool> donated;
  std::function<Traced(const Bind &)> trace;
  /// Null unless the function is an imported one, whose leaves may come with
  /// shardings.
  const ImportedFunction *imported = nullptr;
};

/// What every Jitted does.
class JitCache {
public:
  JitCache(JitOptions options, Site site);
  ~JitCache();

  std::string argumentName(size_t index) const;
  bool donates() const;
  absl::StatusOr<std::string> emitIR(const Call &call) const;
  absl::StatusOr<std::shared_ptr<const void>> evalShape(const Call &call) const;
  absl::StatusOr<Compiled> compile(const Call &call);
  absl::StatusOr<Plan> plan(const Topology &topology, const Call &call) const;
  /// `copyResult` copies the traced result, and returns the leaves to fill in.
  absl::Status run(const Call &call,
                   const std::function<FlatTree(const void *)> &copyResult);
  int64_t compileCount() const;
  std::string whyRecompiled() const;

  static bool isTracing();

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace detail

template <class Signature>
class Jitted;

/// Copies share their compiled programs. Safe to call from several threads.
template <class Result, class... Args>
class Jitted<Result(Args...)> {
public:
  Jitted(std::function<Result(Args...)> fn, JitOptions options = {},
         Site site = {})
      : fn(std::move(fn)),
        cache(std::make_shared<detail::JitCache>(std::move(options), site)) {}

  /// Compiles, if these types, static values and shardings are new; then runs,
  /// and returns when the results are ready. An argument passed with std::move
  /// is donated: results may reuse its memory. A call that is refused donates
  /// nothing. Inside another jit, it just calls the function.
  absl::StatusOr<Result> operator()(detail::Argument<Args>... args,
                                    Site site = {}) const {
    if (detail::JitCache::isTracing())
      return fn(args.get()...);
    std::optional<Result> result;
    absl::Status status =
        cache->run(describe(args..., site), [&](const void *traced) {
          return detail::FlatTree(
              result.emplace(*static_cast<const Result *>(traced)));
        });
    if (!status.ok() || !result)
      return status;
    return *std::move(result);
  }

  // These take the arguments as the call would, but may be given abstract
  // tensors, and neither run nor donate anything.

  absl::StatusOr<Compiled> compile(detail::Argument<Args>... args,
                                   Site site = {}) const {
    return cache->compile(describe(args..., site));
  }

  /// Partitions the program and predicts its costs on `topology`, without
  /// generating code. A plan that does not fit is still returned.
  absl::StatusOr<Plan> plan(const Topology &topology,
                            detail::Argument<Args>... args,
                            Site site = {}) const {
    return cache->plan(topology, describe(args..., site));
  }
  /// The traced program, as MLIR text that weft-opt and weft-compile read.
  absl::StatusOr<std::string> emitIR(detail::Argument<Args>... args,
                                     Site site = {}) const {
    return cache->emitIR(describe(args..., site));
  }

  /// The result, with abstract tensors.
  absl::StatusOr<Result> evalShape(detail::Argument<Args>... args,
                                   Site site = {}) const {
    WEFT_ASSIGN_OR_RETURN(auto result,
                          cache->evalShape(describe(args..., site)));
    return *static_cast<const Result *>(result.get());
  }

  /// What was new about the arguments of the latest compile, after the first.
  std::string whyRecompiled() const { return cache->whyRecompiled(); }

  /// How many programs have been compiled.
  int64_t compileCount() const { return cache->compileCount(); }

private:
  detail::Call describe(const detail::Argument<Args> &...args,
                        Site site) const {
    detail::Call call{site};
    ((call.arguments.add(args.get(), cache->argumentName(call.argumentCount++)),
      call.donated.resize(call.arguments.leaves.size(),
                          args.isDonated && cache->donates())),
     ...);
    call.trace = [&](const detail::Call::Bind &bind) {
      std::tuple<Args...> copies(args.get()...);
      bind(detail::FlatTree(copies));
      auto result = std::make_shared<Result>(std::apply(fn, std::move(copies)));
      return detail::Call::Traced{result, detail::FlatTree(*result, "result")};
    };
    return call;
  }

  std::function<Result(Args...)> fn;
  std::shared_ptr<detail::JitCache> cache;
};

/// `fn` takes and returns trees. It runs only while it is traced, so what it
/// captures is fixed at that time.
template <class Fn>
Jitted<detail::Signature<Fn>> jit(Fn fn, JitOptions options = {},
                                  Site site = {}) {
  return {std::move(fn), std::move(options), site};
}

/// What `fn(args...)` would return, with abstract tensors. Nothing is computed.
template <class Fn, class... Args>
auto evalShape(Fn fn, const Args &...args) {
  return jit(std::move(fn)).evalShape(args...);
}

} // namespace weft

#endif // WEFT_TRACE_JIT_H
