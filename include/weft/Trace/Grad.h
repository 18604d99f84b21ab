// Derivatives, inside jit. They can be nested.

#ifndef WEFT_TRACE_GRAD_H
#define WEFT_TRACE_GRAD_H

#include "weft/Trace/Signature.h"
#include "weft/Trace/Tree.h"

namespace weft {

/// `x`, which gradients treat as a constant.
Tensor stopGradient(const Tensor &x, Site site = {});

namespace detail {

/// Makes each leaf a variable of its own.
void watch(const FlatTree &inputs, Site site);
/// Replaces each leaf of `inputs` with the gradient of the first output by it.
void differentiate(const FlatTree &outputs, const FlatTree &inputs, Site site);
/// The same, for the sum of the outputs times the seeds at their paths.
void pullBack(const FlatTree &outputs, const FlatTree &seeds,
              const FlatTree &inputs, Site site);

template <bool KeepsValue, class Signature>
class Gradient;

template <bool KeepsValue, class Value, class Params, class... Rest>
class Gradient<KeepsValue, Value(Params, Rest...)> {
public:
  using Result =
      std::conditional_t<KeepsValue, std::pair<Value, Params>, Params>;
  using Signature = Result(Params, Rest...);

  Gradient(std::function<Value(Params, Rest...)> fn, Site site)
      : fn(std::move(fn)), site(site) {}

  Result operator()(Params params, Rest... rest) const {
    FlatTree inputs(params);
    watch(inputs, site);
    Value value = fn(params, std::move(rest)...);
    differentiate(FlatTree(value), inputs, site);
    if constexpr (KeepsValue)
      return {std::move(value), std::move(params)};
    else
      return params;
  }

private:
  std::function<Value(Params, Rest...)> fn;
  Site site;
};

} // namespace detail

/// A function with the parameters of `fn`, which returns the gradient of its
/// result by its first argument, as a tree of that argument's type. The result
/// is a float scalar, or a tree whose first tensor is one.
template <class Fn>
auto grad(Fn fn, Site site = {}) {
  return detail::Gradient<false, detail::Signature<Fn>>(std::move(fn), site);
}

/// The same, but returns the pair of the whole result and the gradient.
template <class Fn>
auto valueAndGrad(Fn fn, Site site = {}) {
  return detail::Gradient<true, detail::Signature<Fn>>(std::move(fn), site);
}

/// Returns `fn(input)`, and a function from a cotangent of that result to the
/// cotangent of `input`. An empty tensor in the cotangent stands for zeros.
template <class Fn, class Input>
auto vjp(const Fn &fn, Input input, Site site = {}) {
  detail::watch(detail::FlatTree(input), site);
  auto output = fn(std::as_const(input));
  using Output = decltype(output);
  std::function<Input(const Output &)> pullback = [=](const Output &cotangent) {
    Input gradient = input;
    detail::pullBack(detail::FlatTree(output), detail::FlatTree(cotangent),
                     detail::FlatTree(gradient), site);
    return gradient;
  };
  return std::pair(std::move(output), std::move(pullback));
}

} // namespace weft

#endif // WEFT_TRACE_GRAD_H
