// Ops that make tensors inside jit. Each device makes only its own shard.

#ifndef WEFT_TRACE_CREATION_H
#define WEFT_TRACE_CREATION_H

#include "weft/Trace/Math.h"

namespace weft {

/// `value` is a number, or a tensor that broadcasts to `shape`.
Tensor full(const Shape &shape, const Operand &value, DType dtype = DType::F32);
Tensor zeros(const Shape &shape, DType dtype = DType::F32, Site site = {});
Tensor ones(const Shape &shape, DType dtype = DType::F32, Site site = {});

/// These have the type, logical axes and sharding of `model`.
Tensor fullLike(const Tensor &model, const Operand &value);
Tensor zerosLike(const Tensor &model, Site site = {});
Tensor onesLike(const Tensor &model, Site site = {});

/// Each element's index along `dim`.
Tensor iota(const Shape &shape, int64_t dim, DType dtype = DType::I32,
            Site site = {});
/// 0, 1, ..., count - 1.
Tensor arange(int64_t count, DType dtype = DType::I32, Site site = {});
/// Adds a last dimension of `classes`. An index out of range gives all zeros.
Tensor oneHot(const Tensor &indices, int64_t classes, DType dtype = DType::F32,
              Site site = {});

} // namespace weft

#endif // WEFT_TRACE_CREATION_H
