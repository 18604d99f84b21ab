// Attention whose operands are slices of one tensor, as after one projection.

#ifndef WEFT_TEST_MERGEDATTENTION_H
#define WEFT_TEST_MERGEDATTENTION_H

#include "Tensors.h"

namespace weft::test {

/// A function from `inputs()` to the output and all gradients.
struct MergedAttention {
  DType dtype = DType::BF16;
  int64_t batch = 2, queries = 19, keys = queries, heads = 2, keyHeads = 2,
          size = 8;
  /// Those of q, k and v that lie in the first input.
  std::string order = "qkv";
  AttentionOptions options;
  bool hasBias = false;

  Shape shapeOf(char name) const {
    return name == 'q' ? Shape{batch, queries, heads, size}
                       : Shape{batch, keys, keyHeads, size};
  }

  /// The merged tensor, the other operands, any bias, and the cotangent.
  Tensors inputs() const {
    std::mt19937 random(size);
    int64_t width = 0;
    for (char name : order)
      width += shapeOf(name)[2] * size;
    Tensors all = {randomTensor(random, {dtype, {batch, keys, width}}, -2, 2)};
    for (char name : {'q', 'k', 'v'})
      if (order.find(name) == std::string::npos)
        all.push_back(randomTensor(random, {dtype, shapeOf(name)}, -2, 2));
    if (hasBias)
      all.push_back(randomTensor(
          random, {accumulatorOf(dtype), {1, heads, queries, keys}}));
    all.push_back(randomTensor(random, {dtype, shapeOf('q')}));
    return all;
  }

  Tensor forward(const Tensors &x) const {
    Tensor operands[3];
    int64_t column = 0;
    for (char name : order) {
      int64_t first = std::exchange(column, column + shapeOf(name)[2] * size);
      operands[std::string_view("qkv").find(name)] =
          reshape(slice(x[0], 2, first, column), shapeOf(name));
    }
    auto next = x.begin() + 1;
    for (Tensor &operand : operands)
      operand = operand.empty() ? *next++ : operand;
    AttentionOptions all = options;
    all.bias = hasBias ? *next : Tensor();
    return attention(operands[0], operands[1], operands[2], all);
  }

  Tensors operator()(const Tensors &given) const {
    auto [out, pullback] = vjp([&](const Tensors &x) { return forward(x); },
                               Tensors(given.begin(), given.end() - 1));
    Tensors results = pullback(given.back());
    results.push_back(out);
    return results;
  }
};

} // namespace weft::test

#endif // WEFT_TEST_MERGEDATTENTION_H
