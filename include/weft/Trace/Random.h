// Random numbers that depend only on a key and each element's position, so they
// are the same on every mesh. A key is a u64 scalar. Use each key once.

#ifndef WEFT_TRACE_RANDOM_H
#define WEFT_TRACE_RANDOM_H

#include "weft/Trace/Math.h"

namespace weft {

/// Works outside jit too.
Tensor randomKey(uint64_t seed);
/// A new key for each value of the integer `data`, such as a step or a layer.
Tensor foldIn(const Tensor &key, const Operand &data);
/// foldIn(key, 0) to foldIn(key, count - 1).
std::vector<Tensor> splitKey(const Tensor &key, int count, Site site = {});

/// 64 random bits in each element.
Tensor randomBits(const Tensor &key, const Shape &shape, Site site = {});
/// In [0, 1).
Tensor randomUniform(const Tensor &key, const Shape &shape,
                     DType dtype = DType::F32, Site site = {});
/// Mean 0 and variance 1.
Tensor randomNormal(const Tensor &key, const Shape &shape,
                    DType dtype = DType::F32, Site site = {});
/// i32 in [low, high).
Tensor randomInt(const Tensor &key, const Shape &shape, int32_t low,
                 int32_t high, Site site = {});
/// True with the given probability.
Tensor randomBernoulli(const Tensor &key, const Shape &shape,
                       const Operand &probability);
/// An index along the last dimension, drawn with probability softmax(logits).
Tensor randomCategorical(const Tensor &key, const Tensor &logits,
                         Site site = {});

} // namespace weft

#endif // WEFT_TRACE_RANDOM_H
