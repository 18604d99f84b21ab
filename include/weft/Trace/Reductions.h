// Ops that combine elements along dimensions. 16-bit floats are combined in f32
// and rounded once.

#ifndef WEFT_TRACE_REDUCTIONS_H
#define WEFT_TRACE_REDUCTIONS_H

#include "weft/Trace/Tensor.h"

#include <optional>

namespace weft {

/// The dimensions to combine: `-1`, `{0, 1}`, or by default all.
struct Along {
  Along() = default;
  /// Not a fraction: for max(x, 0.5), see `maximum`.
  template <std::integral T>
  Along(T dim) : dims(std::vector<int64_t>(1, dim)) {}
  Along(std::initializer_list<int64_t> dims) : dims(dims) {}
  Along(std::vector<int64_t> dims) : dims(std::move(dims)) {}

  std::optional<std::vector<int64_t>> dims;
};

/// Keeps the combined dimensions, with size 1: `mean(x, -1, KeepDims::Yes)`.
enum class KeepDims : bool { No, Yes };

/// Bools and integers of under 32 bits are summed and multiplied as i32.
Tensor sum(const Tensor &x, const Along &along = {}, KeepDims keep = {},
           Site site = {});
Tensor product(const Tensor &x, const Along &along = {}, KeepDims keep = {},
               Site site = {});
Tensor max(const Tensor &x, const Along &along = {}, KeepDims keep = {},
           Site site = {});
Tensor min(const Tensor &x, const Along &along = {}, KeepDims keep = {},
           Site site = {});
Tensor any(const Tensor &x, const Along &along = {}, KeepDims keep = {},
           Site site = {});
Tensor all(const Tensor &x, const Along &along = {}, KeepDims keep = {},
           Site site = {});
Tensor mean(const Tensor &x, const Along &along = {}, KeepDims keep = {},
            Site site = {});
/// The mean squared distance from the mean.
Tensor variance(const Tensor &x, const Along &along = {}, KeepDims keep = {},
                Site site = {});
Tensor logSumExp(const Tensor &x, const Along &along = {}, KeepDims keep = {},
                 Site site = {});

/// The first index of the extreme, or of a NaN, as an i32.
Tensor argmax(const Tensor &x, int64_t dim = -1, Site site = {});
Tensor argmin(const Tensor &x, int64_t dim = -1, Site site = {});

Tensor softmax(const Tensor &x, int64_t dim = -1, Site site = {});
Tensor logSoftmax(const Tensor &x, int64_t dim = -1, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_REDUCTIONS_H
