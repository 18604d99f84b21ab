// The parameters and result of a function that is to be transformed.

#ifndef WEFT_TRACE_SIGNATURE_H
#define WEFT_TRACE_SIGNATURE_H

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

namespace weft::detail {

template <class Result, class... Args>
auto decaySignature(std::function<Result(Args...)>)
    -> std::decay_t<Result> (*)(std::decay_t<Args>...);

template <class Fn>
struct SignatureOf {
  static_assert(
      sizeof(Fn) == 0,
      "Weft needs a function whose parameters have written types, not auto");
};

template <class Fn>
  requires(
      !requires { typename Fn::Signature; } &&
      requires(Fn fn) { std::function(fn); })
struct SignatureOf<Fn> {
  using Type = std::remove_pointer_t<decltype(decaySignature(
      std::function(std::declval<Fn>())))>;
};

/// Weft's own callables have a last parameter for the caller's line.
template <class Fn>
  requires requires { typename Fn::Signature; }
struct SignatureOf<Fn> {
  using Type = typename Fn::Signature;
};

/// What the paths of an argument start with.
inline std::string argumentName(const std::vector<std::string> &names,
                                size_t index) {
  return index < names.size() ? names[index] : "arg" + std::to_string(index);
}

/// As `Result(Args...)`, without references or const.
template <class Fn>
using Signature = typename SignatureOf<Fn>::Type;

} // namespace weft::detail

#endif // WEFT_TRACE_SIGNATURE_H
