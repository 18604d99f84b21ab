// Arithmetic on the elements of tensors, for code generators. Every value here
// is a scalar or a vector of a dtype's compute type.

#ifndef WEFT_DIALECT_SCALARS_H
#define WEFT_DIALECT_SCALARS_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

using ScalarBuilder = mlir::ImplicitLocOpBuilder;

/// Integers are signless. Narrow floats are held as f32s that they can
/// represent, so results do not depend on what was fused.
Type computeType(MLIRContext *context, DType dtype);
/// What memory holds: i8 for bools and 8-bit floats, and i16 for bf16.
Type storageType(MLIRContext *context, DType dtype);
/// `element`, or a vector of it if `like` is one.
Type shapedLike(Type like, Type element);

Value fromStorage(ScalarBuilder &b, Value stored, DType dtype);
/// `value` must be one that `dtype` can represent.
Value toStorage(ScalarBuilder &b, Value value, DType dtype);
Value roundTo(ScalarBuilder &b, Value value, DType dtype);

/// A constant of a scalar or vector type.
Value number(ScalarBuilder &b, Type type, double value);
Value integer(ScalarBuilder &b, Type type, int64_t value);
/// The scalar that fills a splat.
Value splatValue(ScalarBuilder &b, mlir::DenseElementsAttr splat, DType dtype);

Value combine(ScalarBuilder &b, Combiner combiner, DType dtype, Value earlier,
              Value later);

/// What Indexing::emitElement works with. An index is a list of affine
/// expressions, so that the code generator can see which loads are contiguous.
class ElementBuilder : public ScalarBuilder {
public:
  using ScalarBuilder::ScalarBuilder;
  using Index = SmallVector<mlir::AffineExpr>;
  virtual ~ElementBuilder() = default;

  virtual Value element(Value tensor, ArrayRef<mlir::AffineExpr> index) = 0;
  /// The element where `condition` holds, and `otherwise` where it does not.
  /// There the index may be out of range.
  virtual Value elementIf(Value condition, Value tensor,
                          ArrayRef<mlir::AffineExpr> index,
                          Value otherwise) = 0;

  /// Lets an integer known only at run time be part of an index.
  virtual mlir::AffineExpr bind(Value integer) = 0;
  /// As an i64.
  virtual Value evaluate(mlir::AffineExpr expression) = 0;
  /// `condition`, which may be null, and 0 <= position < size.
  virtual Value andInRange(Value condition, mlir::AffineExpr position,
                           int64_t size) = 0;
};

/// Where a gather or scatter reaches into its operand for the value at `index`,
/// and whether that is in range.
std::pair<ElementBuilder::Index, Value>
lookupIndex(ElementBuilder &b, const Shape &operand, ValueRange indices,
            ArrayRef<int64_t> dims, ArrayRef<int64_t> batch,
            ArrayRef<mlir::AffineExpr> index);

mlir::AffineExpr linearize(MLIRContext *context,
                           ArrayRef<mlir::AffineExpr> index,
                           const Shape &shape);
ElementBuilder::Index delinearize(mlir::AffineExpr position,
                                  const Shape &shape);

} // namespace weft::ir

#endif // WEFT_DIALECT_SCALARS_H
