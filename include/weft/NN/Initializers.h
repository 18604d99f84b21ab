// The first values of parameters.

#ifndef WEFT_NN_INITIALIZERS_H
#define WEFT_NN_INITIALIZERS_H

#include "weft/Trace/Tensor.h"

#include <functional>

namespace weft::nn {

/// How many values feed each output of a layer, and how many each input feeds.
struct Fan {
  int64_t in = 1, out = 1;
};

/// Gives f32 values of `shape`.
using Initializer =
    std::function<Tensor(const Tensor &key, const Shape &shape, Fan fan)>;

Initializer constant(double value);
Initializer normal(double deviation);
/// Between -limit and limit.
Initializer uniform(double limit);
/// Normal, with variance 1 / in.
Initializer lecunNormal();
/// Normal, with variance 2 / in.
Initializer heNormal();
/// Uniform, with variance 2 / (in + out).
Initializer glorotUniform();

/// A new parameter whose dimensions are called `names`. Its last dimension
/// counts as the output.
Tensor parameter(const Tensor &key, const Shape &shape,
                 std::vector<std::string> names, const Initializer &initializer,
                 DType dtype = DType::F32, Site site = {});

} // namespace weft::nn

#endif // WEFT_NN_INITIALIZERS_H
