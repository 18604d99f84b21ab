// Ops that work element by element. Shapes broadcast as in NumPy, and dtypes
// promote by JAX's table.

#ifndef WEFT_TRACE_MATH_H
#define WEFT_TRACE_MATH_H

#include "weft/Trace/Tensor.h"

#include <variant>

namespace weft {

/// A tensor or a plain number. A number takes the dtype of the tensor that it
/// meets, except that a fraction turns integers into f32.
struct Operand {
  Operand(Tensor tensor, Site site = {})
      : value(std::move(tensor)), site(site) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number, Site site = {}) : site(site) {
    if constexpr (std::is_same_v<T, bool>)
      value = number;
    else if constexpr (std::is_floating_point_v<T>)
      value = double(number);
    else if constexpr (std::is_signed_v<T>)
      value = int64_t(number);
    else
      value = uint64_t(number);
  }

  std::variant<Tensor, bool, int64_t, uint64_t, double> value;
  Site site;
};

Tensor operator+(const Operand &a, const Operand &b);
Tensor operator-(const Operand &a, const Operand &b);
Tensor operator*(const Operand &a, const Operand &b);
/// Integers are divided as f32; see floorDivide.
Tensor operator/(const Operand &a, const Operand &b);
/// Has the sign of `b`, as in Python.
Tensor operator%(const Operand &a, const Operand &b);
Tensor operator-(const Operand &a);
Tensor floorDivide(const Operand &a, const Operand &b);
/// Integers become f32, unless the exponent is a plain whole number from 0
/// to 64.
Tensor pow(const Operand &base, const Operand &exponent);
/// These two give NaN if either operand is.
Tensor maximum(const Operand &a, const Operand &b);
Tensor minimum(const Operand &a, const Operand &b);
Tensor clamp(const Operand &x, const Operand &low, const Operand &high);

Tensor operator==(const Operand &a, const Operand &b);
Tensor operator!=(const Operand &a, const Operand &b);
Tensor operator<(const Operand &a, const Operand &b);
Tensor operator<=(const Operand &a, const Operand &b);
Tensor operator>(const Operand &a, const Operand &b);
Tensor operator>=(const Operand &a, const Operand &b);
/// `condition` must hold bools.
Tensor where(const Operand &condition, const Operand &onTrue,
             const Operand &onFalse);

/// For bools and integers.
Tensor operator&(const Operand &a, const Operand &b);
Tensor operator|(const Operand &a, const Operand &b);
Tensor operator^(const Operand &a, const Operand &b);
Tensor operator~(const Operand &a);
Tensor operator!(const Operand &a);
Tensor shiftLeft(const Operand &a, const Operand &count);
Tensor shiftRight(const Operand &a, const Operand &count);
/// The same bits as another dtype of the same width.
Tensor bitcast(const Tensor &x, DType dtype, Site site = {});

inline Tensor &operator+=(Tensor &a, const Operand &b) {
  return a = Operand(a, b.site) + b;
}
inline Tensor &operator-=(Tensor &a, const Operand &b) {
  return a = Operand(a, b.site) - b;
}
inline Tensor &operator*=(Tensor &a, const Operand &b) {
  return a = Operand(a, b.site) * b;
}
inline Tensor &operator/=(Tensor &a, const Operand &b) {
  return a = Operand(a, b.site) / b;
}

Tensor abs(const Tensor &x, Site site = {});
Tensor sign(const Tensor &x, Site site = {});
Tensor square(const Tensor &x, Site site = {});
Tensor isNan(const Tensor &x, Site site = {});
Tensor isFinite(const Tensor &x, Site site = {});

/// These turn integers into f32.
Tensor exp(const Tensor &x, Site site = {});
Tensor expm1(const Tensor &x, Site site = {});
Tensor log(const Tensor &x, Site site = {});
Tensor log1p(const Tensor &x, Site site = {});
Tensor sqrt(const Tensor &x, Site site = {});
Tensor rsqrt(const Tensor &x, Site site = {});
Tensor sin(const Tensor &x, Site site = {});
Tensor cos(const Tensor &x, Site site = {});
Tensor tanh(const Tensor &x, Site site = {});
Tensor erf(const Tensor &x, Site site = {});
Tensor sigmoid(const Tensor &x, Site site = {});
Tensor floor(const Tensor &x, Site site = {});
Tensor ceil(const Tensor &x, Site site = {});
/// Ties go to the even neighbour.
Tensor round(const Tensor &x, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_MATH_H
