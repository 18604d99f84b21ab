// How operands of different dtypes and shapes meet.

#include "Tracer.h"

namespace weft::detail {

using namespace ir;

absl::StatusOr<DType> promoteTypes(DType a, DType b) {
  if (a == b)
    return a;
  if (a == DType::Bool || b == DType::Bool)
    return a == DType::Bool ? b : a;
  if (isFloat8(a) || isFloat8(b))
    return invalidArgument("cannot mix ", toString(a), " and ", toString(b),
                           ": an 8-bit float never promotes\nhelp: cast one "
                           "with astype");
  if (isFloat(a) != isFloat(b))
    return isFloat(a) ? a : b;
  if (propertiesOf(a).kind == propertiesOf(b).kind)
    // Of f16 and bf16, neither holds the other.
    return byteWidth(a) == byteWidth(b)  ? DType::F32
           : byteWidth(a) > byteWidth(b) ? a
                                         : b;
  if (std::optional both = narrowestDType(
          DTypeProperties::Signed,
          std::max(propertiesOf(a).digits, propertiesOf(b).digits)))
    return *both;
  return invalidArgument("no integer dtype holds both ",
                         toString(isSignedInteger(a) ? a : b),
                         " and u64\nhelp: cast one with astype");
}

Expr promoteTo(Builder &b, Expr value, DType dtype) {
  if (value.dtype() == dtype)
    return value;
  return b.make<ConvertOp>(b.typeFor(dtype, value.shape()), value,
                           /*promoted=*/true);
}

absl::StatusOr<SmallVector<Expr>> promoteAll(Builder &b,
                                             ArrayRef<Expr> values) {
  DType common = DType::Bool;
  for (Expr value : values) {
    WEFT_ASSIGN_OR_RETURN(common, promoteTypes(common, value.dtype()));
  }
  return llvm::map_to_vector(
      values, [&](Expr value) { return promoteTo(b, value, common); });
}

absl::StatusOr<Shape> broadcastShapes(ArrayRef<Expr> values) {
  int rank = 0;
  for (Expr value : values)
    rank = std::max(rank, value.shape().rank());
  Shape common;
  for (int d = -rank; d < 0; ++d) {
    const Expr *first = llvm::find_if(
        values, [&](Expr value) { return value.shape()[d] != 1; });
    int64_t size = first == values.end() ? 1 : first->shape()[d];
    for (Expr value : values)
      if (value.shape()[d] != 1 && value.shape()[d] != size)
        return invalidArgument("cannot broadcast ", toString(typeOf(*first)),
                               " with ", toString(typeOf(value)),
                               ": dimension ", d, " is ", size, " in one and ",
                               value.shape()[d], " in the other");
    common.push_back(size);
  }
  WEFT_RETURN_IF_ERROR(common.validate());
  return common;
}

absl::StatusOr<Expr> broadcastValue(Expr value, const Shape &shape) {
  Shape from = value.shape();
  bool fits = from.rank() <= shape.rank();
  Dims kept;
  for (int d = -from.rank(); d < 0; ++d) {
    if (from[d] == shape[d])
      kept.push_back(shape.rank() + d);
    fits &= from[d] == shape[d] || from[d] == 1;
  }
  if (!fits)
    return invalidArgument("cannot broadcast ", toString(typeOf(value)), " to ",
                           toString(shape));
  return value.reshape(pick(shape, kept)).broadcast(shape, kept);
}

} // namespace weft::detail
