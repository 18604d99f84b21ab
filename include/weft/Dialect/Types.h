// Converts between MLIR's types and values and Weft's own.

#ifndef WEFT_DIALECT_TYPES_H
#define WEFT_DIALECT_TYPES_H

#include "weft/Support/Combiner.h"
#include "weft/Support/HostTensor.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace weft::ir {

using llvm::ArrayRef;
using llvm::cast;
using llvm::DenseMap;
using llvm::dyn_cast;
using llvm::isa;
using llvm::SmallVector;
using llvm::StringRef;
using mlir::Attribute;
using mlir::failure;
using mlir::FailureOr;
using mlir::Location;
using mlir::LogicalResult;
using mlir::MLIRContext;
using mlir::Operation;
using mlir::success;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;

using Values = SmallVector<Value>;
/// Positions of dimensions.
using Dims = SmallVector<int64_t>;

/// Signless integers are signed.
Type toMLIR(MLIRContext *context, DType dtype);
mlir::RankedTensorType toMLIR(MLIRContext *context, const TensorType &type);
/// Nothing if Weft has no such type.
std::optional<TensorType> fromMLIR(Type type);

bool isTensorOf(Type type, bool (*accepts)(DType));
Type boolsLike(Type type);

/// The value must have one of Weft's types.
TensorType typeOf(Value value);
Shape shapeOf(Value value);
DType dtypeOf(Value value);

mlir::DenseElementsAttr toAttribute(MLIRContext *context,
                                    const HostTensor &tensor);
HostTensor toHost(mlir::DenseElementsAttr attribute);

/// `value`, converted as by weft.convert, in every element.
mlir::DenseElementsAttr splatOf(mlir::RankedTensorType type, double value);
/// What leaves every value unchanged under `combiner`.
mlir::DenseElementsAttr identityOf(mlir::RankedTensorType type,
                                   Combiner combiner);

/// The positions below `rank` that are not in `dims`.
Dims otherDims(int64_t rank, ArrayRef<int64_t> dims);
/// `shape`, with `count` dimensions from `dim` on replaced by `sizes`.
Shape splice(const Shape &shape, int64_t dim, int64_t count,
             ArrayRef<int64_t> sizes);
/// The sizes of `dims`, in their order.
Shape pick(const Shape &shape, ArrayRef<int64_t> dims);

} // namespace weft::ir

#endif // WEFT_DIALECT_TYPES_H
