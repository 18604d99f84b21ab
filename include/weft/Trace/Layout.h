// Ops that rearrange elements. A negative dimension counts from the end.

#ifndef WEFT_TRACE_LAYOUT_H
#define WEFT_TRACE_LAYOUT_H

#include "weft/Trace/Math.h"

namespace weft {

/// One size may be -1, to take what is left.
Tensor reshape(const Tensor &x, const Shape &shape, Site site = {});
/// Inserts a dimension of size 1, which becomes the result's `dim`.
Tensor expandDims(const Tensor &x, int64_t dim, Site site = {});
/// Removes a dimension of size 1.
Tensor squeeze(const Tensor &x, int64_t dim, Site site = {});
Tensor broadcastTo(const Tensor &x, const Shape &shape, Site site = {});
/// Dimension i of the result is `dims[i]` of `x`.
Tensor transpose(const Tensor &x, const std::vector<int64_t> &dims,
                 Site site = {});
Tensor swapDims(const Tensor &x, int64_t a, int64_t b, Site site = {});

/// Every `step`-th element from `start` up to `stop` along `dim`. Negative
/// bounds count from the end; bounds out of range are an error.
Tensor slice(const Tensor &x, int64_t dim, int64_t start, int64_t stop,
             int64_t step = 1, Site site = {});
/// The same, up to the end.
Tensor slice(const Tensor &x, int64_t dim, int64_t start, Site site = {});
/// Adds `before` and `after` copies of the scalar `fill` along `dim`.
Tensor pad(const Tensor &x, int64_t dim, int64_t before, int64_t after,
           const Operand &fill = 0, Site site = {});

/// These keep what lies on and below, or on and above, a diagonal of the last
/// two dimensions, and put zeros elsewhere. Diagonal 1 is above the main one.
Tensor tril(const Tensor &x, int64_t diagonal = 0, Site site = {});
Tensor triu(const Tensor &x, int64_t diagonal = 0, Site site = {});

Tensor concatenate(const std::vector<Tensor> &parts, int64_t dim,
                   Site site = {});
/// Joins along a new dimension.
Tensor stack(const std::vector<Tensor> &parts, int64_t dim = 0, Site site = {});
/// Cuts `dim` into `count` equal parts.
std::vector<Tensor> split(const Tensor &x, int64_t count, int64_t dim,
                          Site site = {});

} // namespace weft

#endif // WEFT_TRACE_LAYOUT_H
