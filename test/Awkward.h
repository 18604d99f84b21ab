// Values and ops at the edges of each dtype.

#ifndef WEFT_TEST_AWKWARD_H
#define WEFT_TEST_AWKWARD_H

#include "Tensors.h"

namespace weft::test {

constexpr double Infinity = std::numeric_limits<double>::infinity();

inline std::vector<DType> allDTypes() {
  std::vector<DType> all;
  for (int i = 0; i <= int(DType::F64); ++i)
    all.push_back(DType(i));
  return all;
}

/// What one rounding to `dtype` can lose, relative to the value.
inline double epsilonOf(DType dtype) {
  return std::ldexp(1, dtype == DType::BF16  ? -8
                       : dtype == DType::F16 ? -11
                       : dtype == DType::F32 ? -24
                                             : -53);
}

/// Every pair of some awkward values.
inline Tensors awkwardPairs(DType dtype) {
  std::vector<double> values = {0,      1,      -1,  2,     -3,
                                7,      8,      31,  32,    64,
                                127,    -128,   255, 32767, -2147483648.0,
                                0x1p63, -0x1p63};
  if (isFloat(dtype))
    values.insert(values.end(),
                  {-0.0, 0.5, -2.5, 1e-3, Infinity, -Infinity, std::nan("")});
  Tensor column = Tensor::from(values, {std::ssize(values), 1});
  return must(jit(
      [&] {
        Tensor x =
            column.astype(isFloat(dtype) ? dtype : DType::I64).astype(dtype);
        return Tensors{x, swapDims(x, 0, 1)};
      },
      {.engine = Engine::Reference})());
}

inline Tensors exactOps(const Tensors &x) {
  const Tensor &a = x[0], &b = x[1];
  Tensors y = {a + b,
               a - b,
               a * b,
               a / b,
               a % b,
               -a,
               abs(a),
               sign(a),
               maximum(a, b),
               minimum(a, b),
               a == b,
               a != b,
               a<b, a <= b, a>
                   b,
               a >= b,
               floor(a),
               ceil(a),
               round(a),
               sqrt(a)};
  for (DType dtype : allDTypes())
    y.push_back(a.astype(dtype));
  if (!isFloat(a.dtype()))
    y.insert(y.end(), {a & b, a | b, a ^ b, ~a, floorDivide(a, b)});
  if (isInteger(a.dtype()))
    y.insert(y.end(), {shiftLeft(a, b), shiftRight(a, b)});
  return y;
}

} // namespace weft::test

#endif // WEFT_TEST_AWKWARD_H
