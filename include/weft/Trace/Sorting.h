// Ops that depend on the order of elements along a dimension.

#ifndef WEFT_TRACE_SORTING_H
#define WEFT_TRACE_SORTING_H

#include "weft/Trace/Tensor.h"

namespace weft {

enum class Order : bool { Ascending, Descending };

/// As i32. Ties keep their order, and NaN is larger than any number.
Tensor argsort(const Tensor &x, int64_t dim = -1, Order order = {},
               Site site = {});
Tensor sort(const Tensor &x, int64_t dim = -1, Order order = {},
            Site site = {});

/// The `count` largest values, largest first, and their indices.
std::pair<Tensor, Tensor> topK(const Tensor &x, int64_t count, int64_t dim = -1,
                               Site site = {});

/// Each element plus all those before it.
Tensor cumsum(const Tensor &x, int64_t dim = -1, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_SORTING_H
