// Ops that read and write at indices known only at run time. An index below 0
// or past the end reads zero, and its write is dropped.

#ifndef WEFT_TRACE_INDEXING_H
#define WEFT_TRACE_INDEXING_H

#include "weft/Support/Combiner.h"
#include "weft/Trace/Tensor.h"

namespace weft {

/// `indices[i]` picks along `dims[i]`; the indices broadcast together. The
/// result has their shape, followed by the other dimensions of `x`.
Tensor gather(const Tensor &x, const std::vector<Tensor> &indices,
              const std::vector<int64_t> &dims, Site site = {});

/// Combines `updates` into the places that the same gather would read, in
/// row-major order. `updates` broadcasts to that gather's shape.
Tensor scatter(const Tensor &x, const std::vector<Tensor> &indices,
               const std::vector<int64_t> &dims, const Tensor &updates,
               Combiner combiner = Combiner::Replace, Site site = {});

/// Replaces dimension `dim` with those of `indices`: take(table, ids) has a row
/// of the table for each id.
Tensor take(const Tensor &x, const Tensor &indices, int64_t dim = 0,
            Site site = {});

/// result[i, j, k] = x[i, indices[i, j, k], k] for `dim` 1. The two agree in
/// their other dimensions.
Tensor takeAlong(const Tensor &x, const Tensor &indices, int64_t dim,
                 Site site = {});

/// The `size` elements from `start`, an integer scalar, along `dim`. Unlike an
/// index, `start` is clamped so that they all exist.
Tensor dynamicSlice(const Tensor &x, int64_t dim, const Tensor &start,
                    int64_t size, Site site = {});

/// `x`, with `update` in place of the same slice.
Tensor dynamicUpdate(const Tensor &x, int64_t dim, const Tensor &start,
                     const Tensor &update, Site site = {});

/// Reverses `dim`.
Tensor flip(const Tensor &x, int64_t dim, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_INDEXING_H
