// A user's op for tests: an RMS norm, which also sums its rows' squares.

#ifndef WEFT_TEST_NORMOP_H
#define WEFT_TEST_NORMOP_H

#include "Tensors.h"

namespace weft::test {

/// The sum is of something that zeros would add to.
inline Tensors plainNorm(const Tensors &in) {
  Tensor x = reshape(in[0], {-1, in[0].shape()[-1]});
  Tensor normed = x * rsqrt(mean(x * x, 1, KeepDims::Yes) + 1) * in[1];
  return {reshape(normed, in[0].shape()), sum(x * x + 1, 0)};
}

inline void normOnHost(HostCall &call) {
  auto x = call.input<float>(0), scale = call.input<float>(1);
  auto normed = call.output<float>(0), totals = call.output<float>(1);
  int64_t width = call.size("d");
  std::ranges::fill(totals, 0);
  for (int64_t row = 0; row < call.size("b") * call.size("s"); ++row) {
    auto own = x.subspan(row * width, width);
    float squares =
        std::inner_product(own.begin(), own.end(), own.begin(), 0.F);
    for (int64_t i = 0; i < width; ++i) {
      normed[row * width + i] =
          own[i] / std::sqrt(squares / float(width) + 1) * scale[i];
      totals[i] += own[i] * own[i] + 1;
    }
  }
}

inline OpDefinition normDefinition() {
  return {.name = "norm_rows",
          .rule = "b s d, d -> b s d, d",
          .reference = plainNorm,
          .cuda = {.source = R"(
extern "C" __global__ void norm_rows(const float *x, const float *scale,
                                     float *normed, float *totals) {
  for (i64 i = threadIdx.x; i < size::d; i += Threads) {
    float total = 0;
    for (i64 row = 0; row < size::b * size::s; ++row) {
      const float *own = x + row * size::d;
      float squares = 0;
      for (i64 j = 0; j < size::d; ++j)
        squares += own[j] * own[j];
      normed[row * size::d + i] = own[i] * rsqrtf(squares / size::d + 1) * scale[i];
      total += own[i] * own[i] + 1;
    }
    totals[i] = total;
  }
})",
                   .blocks = "1",
                   .threads = 32},
          .cpu = normOnHost};
}

inline Tensors normInputs(const Shape &shape) {
  std::mt19937 random(0);
  return {randomTensor(random, {DType::F32, shape}),
          randomTensor(random, {DType::F32, {shape[-1]}})};
}

} // namespace weft::test

#endif // WEFT_TEST_NORMOP_H
