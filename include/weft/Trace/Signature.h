// The parameters and result of a function that is to be transformed.

#ifndef WEFT_TRACE_SIGNATURE_H
#define WEFT_TRACE_SIGNATURE_H

#include <functional>
#include <type_traits>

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

/// As `Result(Args...)`, without references or const.
template <class Fn>
using Signature = typename SignatureOf<Fn>::Type;

} // namespace weft::detail

#endif // WEFT_TRACE_SIGNATURE_H
