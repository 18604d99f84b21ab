// The steps of a random program that reach a GPU's kernels for rows and for
// transposes, which the shapes of the other steps seldom do.

#include "Generator.h"

namespace weft::test {

/// Like a norm's gradient: sums of rows, and sums of columns of the same terms.
Tensor Generator::normalize(const Tensor &x) {
  Shape shape = {1 + below(3), oneOf<int64_t>({9, 16, 17, 40}),
                 oneOf<int64_t>({2, 7, 8, 24})};
  Tensor a = partner(shape) + total(x), scale = partner({shape[2]});
  bool sumsResult = below(2);
  // The sums would multiply a gradient until f64 no longer held it exactly.
  return inexact(
      {a, scale}, dtype == DType::F64 ? dtype : DType::F32,
      [&](const Tensors &in) {
        const Tensor &v = in[0];
        Tensor scaled = tame(v * in[1]);
        Tensor centered = tame(scaled - sum(scaled, -1, KeepDims::Yes));
        Tensor y = tame(centered * sum(centered * v, -1, KeepDims::Yes));
        return y + sum(sumsResult ? y : v, {0, 1}) + sum(v * scaled, {0, 1});
      });
}

Tensor Generator::transposeTiles(const Tensor &x) {
  Shape shape = {oneOf<int64_t>({16, 17, 40}), 1 + below(2),
                 oneOf<int64_t>({16, 18, 33})};
  // A matmul's result is in memory, and only a second reader keeps the matmul
  // from transposing it.
  Tensor product = einsum(
      "ak,kbc->abc",
      {partner({shape[0], 2}) + total(x), partner({2, shape[1], shape[2]})},
      accumulatorOf(dtype));
  Tensor turned = transpose(product, {2, 1, 0});
  return tame(turned + reshape(product, turned.shape())).astype(dtype);
}

} // namespace weft::test
