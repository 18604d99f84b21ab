// Macros that pass an error up to the caller.

#ifndef WEFT_SUPPORT_STATUS_H
#define WEFT_SUPPORT_STATUS_H

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

/// Returns from the enclosing function if the absl::Status is an error.
#define WEFT_RETURN_IF_ERROR(...)                                              \
  do {                                                                         \
    if (absl::Status weftStatus = (__VA_ARGS__); !weftStatus.ok())             \
      return weftStatus;                                                       \
  } while (false)

/// Unwraps an absl::StatusOr, or returns its error. Put a target that holds
/// commas in parentheses:
///
///   WEFT_ASSIGN_OR_RETURN(float loss, tensor.item<float>());
///   WEFT_ASSIGN_OR_RETURN((auto [state, loss]), step(std::move(old), x));
#define WEFT_ASSIGN_OR_RETURN(target, ...)                                     \
  WEFT_DETAIL_ASSIGN(WEFT_DETAIL_JOIN(weftResult, __LINE__), target,           \
                     __VA_ARGS__)

#define WEFT_DETAIL_ASSIGN(result, target, ...)                                \
  auto result = (__VA_ARGS__);                                                 \
  if (!result.ok())                                                            \
    return std::move(result).status();                                         \
  WEFT_DETAIL_UNWRAP(target) = *std::move(result)

#define WEFT_DETAIL_JOIN(a, ...) WEFT_DETAIL_PASTE(a, __VA_ARGS__)
#define WEFT_DETAIL_PASTE(a, ...) a##__VA_ARGS__
// With or without parentheses, `x` becomes "WEFT_DETAIL_BARE x", whose prefix
// is then pasted into a macro that expands to nothing.
#define WEFT_DETAIL_UNWRAP(x) WEFT_DETAIL_JOIN(WEFT_DROP_, WEFT_DETAIL_BARE x)
#define WEFT_DETAIL_BARE(...) WEFT_DETAIL_BARE __VA_ARGS__
#define WEFT_DROP_WEFT_DETAIL_BARE

namespace weft {

/// An InvalidArgument error whose message joins `parts`.
template <class... Parts>
absl::Status invalidArgument(const Parts &...parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

} // namespace weft

#endif // WEFT_SUPPORT_STATUS_H
