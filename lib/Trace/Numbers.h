// Plain numbers among an op's operands.

#ifndef WEFT_TRACE_NUMBERS_H
#define WEFT_TRACE_NUMBERS_H

#include "Tracer.h"
#include "weft/Trace/Math.h"

namespace weft::detail {

/// Numbers count only if they are of a higher kind than every tensor.
absl::StatusOr<DType> commonType(llvm::ArrayRef<Operand> operands);

/// A constant filled with `number`. Refuses one that an integer dtype cannot
/// hold.
absl::StatusOr<Expr> numberAs(Builder &b, const Operand &number,
                              const TensorType &type);

} // namespace weft::detail

#endif // WEFT_TRACE_NUMBERS_H
