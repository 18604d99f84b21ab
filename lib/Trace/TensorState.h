// What a Tensor points at.

#ifndef WEFT_TRACE_TENSORSTATE_H
#define WEFT_TRACE_TENSORSTATE_H

#include "weft/Runtime/Runtime.h"
#include "weft/Trace/Tensor.h"

#include <variant>

namespace weft::detail {

struct TensorState {
  struct Abstract {};
  struct Traced {
    uint64_t trace;
    /// An mlir::Value, while that trace is running.
    const void *value;
    SourceLocation origin;
  };
  struct Donated {
    std::string path;
    SourceLocation call;
  };
  using Host = std::shared_ptr<const HostTensor>;
  /// A Diagnostic makes it invalid.
  using Content = std::variant<Abstract, Traced, Donated, Diagnostic, Host,
                               BoxReader, DeviceTensor>;

  TensorType type;
  Content content;
  std::vector<std::string> names;

  Tensor wrap() && {
    Tensor tensor;
    tensor.state = std::make_shared<TensorState>(std::move(*this));
    return tensor;
  }
  /// Makes `tensor` hold `placed`. If it is not empty, nothing may share it.
  static void refill(Tensor &tensor, DeviceTensor &&placed) {
    if (tensor.empty())
      tensor.state = std::make_shared<TensorState>();
    auto &state = const_cast<TensorState &>(*tensor.state);
    state.type = placed.type;
    state.content = std::move(placed);
    state.names.clear();
  }
  /// Null for an empty tensor.
  static const TensorState *of(const Tensor &tensor) {
    return tensor.state.get();
  }
  static long useCount(const Tensor &tensor) {
    return tensor.state.use_count();
  }
};

template <class Kind>
const Kind *contentOf(const Tensor &tensor) {
  return tensor.empty() ? nullptr
                        : std::get_if<Kind>(&TensorState::of(tensor)->content);
}

Diagnostic errorAt(Site site, std::string message,
                   std::vector<std::string> help = {});
inline absl::Status statusOf(const Diagnostic &error) {
  return toStatus({error});
}

/// `status`, pointing at `site` if it is an error.
absl::Status locate(const absl::Status &status, Site site);

/// The tensor must hold data.
absl::StatusOr<DeviceTensor> placeOn(Runtime &runtime, const Tensor &tensor,
                                     const Mesh &mesh, const Sharding &sharding,
                                     const StageMap &stages = {});

/// Why `tensor` cannot be used at `site`, if it is not ok().
std::optional<Diagnostic> whyUnusable(const Tensor &tensor, Site site);
/// The same, or why it holds no data.
std::optional<Diagnostic> whyNoData(const Tensor &tensor, Site site);

/// An invalid tensor. The running trace, if any, will fail with `error`.
Tensor poison(Diagnostic error);

} // namespace weft::detail

#endif // WEFT_TRACE_TENSORSTATE_H
