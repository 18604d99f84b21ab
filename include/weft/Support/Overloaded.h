// Joins lambdas into one visitor of a variant.

#ifndef WEFT_SUPPORT_OVERLOADED_H
#define WEFT_SUPPORT_OVERLOADED_H

namespace weft {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

} // namespace weft

#endif // WEFT_SUPPORT_OVERLOADED_H
