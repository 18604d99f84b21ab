#include "Numbers.h"

#include <cmath>

namespace weft::detail {

absl::StatusOr<DType> commonType(llvm::ArrayRef<Operand> operands) {
  DType common = DType::Bool;
  for (const Operand &operand : operands)
    if (const auto *tensor = std::get_if<Tensor>(&operand.value)) {
      WEFT_ASSIGN_OR_RETURN(common, promoteTypes(common, tensor->dtype()));
    }
  for (const Operand &operand : operands) {
    if (std::holds_alternative<double>(operand.value) && !isFloat(common))
      common = DType::F32;
    if (common == DType::Bool &&
        (std::holds_alternative<int64_t>(operand.value) ||
         std::holds_alternative<uint64_t>(operand.value)))
      common = DType::I32;
  }
  return common;
}

absl::StatusOr<Expr> numberAs(Builder &b, const Operand &number,
                              const TensorType &type) {
  // A long double holds every 64-bit integer.
  long double value = std::visit(
      []<class T>(const T &held) -> long double {
        if constexpr (std::is_arithmetic_v<T>)
          return held;
        return 0;
      },
      number.value);
  if (isFloat(type.dtype))
    return b.constant(type, double(value));

  HostTensor scalar(TensorType{type.dtype});
  bool fits = dispatch(type.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>)
      if (value >= std::numeric_limits<T>::min() &&
          value <= std::numeric_limits<T>::max() &&
          value == std::trunc(value)) {
        scalar.values<T>()[0] = T(value);
        return true;
      }
    return false;
  });
  if (!fits)
    return invalidArgument(toString(type.dtype), " cannot hold ", double(value),
                           "\nhelp: widen the tensor with astype");
  return b.make<ir::ConstantOp>(
      ir::toAttribute(b.getContext(), scalar)
          .resizeSplat(b.typeFor(type.dtype, type.shape)));
}

} // namespace weft::detail
