// What an op's derivative rule works with.

#ifndef WEFT_DIALECT_BACKWARD_H
#define WEFT_DIALECT_BACKWARD_H

#include "weft/Dialect/Builder.h"

namespace weft::ir {

/// The cotangent of a 16-bit value may be f32, so that sums of cotangents are
/// rounded once, where arithmetic needs them.
class Backward : public Builder {
public:
  using Builder::Builder;
  virtual ~Backward() = default;

  /// The cotangent of a result, in its dtype or its accumulator's. Null if
  /// nothing depends on it, which is never so for an op's only result.
  virtual Expr incoming(Value result) = 0;
  /// The same, in the result's dtype.
  Expr cotangent(Value result) { return incoming(result).to(dtypeOf(result)); }

  /// Whether the value depends on what the gradient is taken by.
  virtual bool wants(Value value) const = 0;
  /// Adds `build()` to the operand's cotangent, if that is wanted.
  virtual void add(Value operand, llvm::function_ref<Expr()> build) = 0;
};

} // namespace weft::ir

#endif // WEFT_DIALECT_BACKWARD_H
