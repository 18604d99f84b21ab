// The steps of a random program that slide windows, multiply ragged groups, or
// pass through 8-bit floats.

#include "Generator.h"

namespace weft::test {

Tensor Generator::operandFrom(const Tensor &x, const Shape &shape) {
  Tensor value = tame(partner(shape) + total(x));
  return below(3) ? constrain(value, spec(shape.rank())) : value;
}

Tensor Generator::slide(const Tensor &x) {
  int64_t groups = 1 + below(2), inputs = 1 + below(3), outputs = 1 + below(3),
          kind = below(5);
  ConvOptions options{.groups = groups, .dtype = accumulatorOf(dtype)};
  Shape image = {1 + below(3)}, kernel;
  for (int64_t rank = 1 + below(2); rank > 0; --rank) {
    int64_t taps = 1 + below(3), dilation = kind == 0 ? 1 : 1 + below(2),
            before = below(3);
    kernel.push_back(taps);
    image.push_back(5 + below(9));
    options.strides.push_back(1 + below(3));
    options.dilations.push_back(dilation);
    // A window of padding alone has no largest element.
    options.pads.emplace_back(kind == 0 ? before % taps : before,
                              below(kind == 0 ? taps : 3));
  }
  image.push_back(groups * (kind == 1 ? outputs : inputs));
  Tensor pixels = operandFrom(x, image);
  if (kind == 0)
    return maxPool(pixels, {kernel.begin(), kernel.end()},
                   {.strides = options.strides, .pads = options.pads});
  kernel.push_back(inputs);
  kernel.push_back(groups * outputs);
  return tame((kind == 1 ? convTranspose : conv)(pixels, operandFrom(x, kernel),
                                                 options, {}))
      .astype(dtype);
}

Tensor Generator::multiplyGroups(const Tensor &x) {
  int64_t batch = 1 + below(3), shards = 1 + below(2), groups = 1 + below(4),
          rows = size(), inputs = 1 + below(4);
  Tensor lhs = operandFrom(x, {batch, shards, rows, inputs}),
         weights = operandFrom(x, {shards, groups, inputs, 1 + below(4)});
  return tame(raggedDot(lhs, weights,
                        indices({batch, shards, groups}, 1 + 2 * rows / groups),
                        {accumulatorOf(dtype)}))
      .astype(dtype);
}

/// Both formats hold the program's small whole numbers exactly.
Tensor Generator::throughFloat8(const Tensor &x) {
  Tensor narrow = stopGradient(x).astype(below(2) ? DType::E4M3 : DType::E5M2);
  return tame(
      x +
      constrain(optimizationBarrier(-narrow), spec(x.rank())).astype(dtype) *
          3);
}

} // namespace weft::test
