// Builds and inspects ops that hold regions.

#ifndef WEFT_DIALECT_CONTROLFLOW_H
#define WEFT_DIALECT_CONTROLFLOW_H

#include "mlir/IR/IRMapping.h"
#include "weft/Dialect/Builder.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallBitVector.h"

namespace weft::ir {

/// Builds a region's ops from its arguments, and returns what it yields.
using BodyBuilder = llvm::function_ref<Values(ValueRange arguments)>;

/// A finished block that belongs to no op yet.
std::unique_ptr<mlir::Block> buildBlock(Builder &b, mlir::TypeRange arguments,
                                        BodyBuilder body);

ScanOp buildScan(Builder &b, int64_t length, bool reverse, ValueRange inits,
                 ValueRange xs, BodyBuilder body);
WhileOp buildWhile(Builder &b, ValueRange inits, BodyBuilder body);
SwitchOp buildSwitch(Builder &b, Value index, size_t count,
                     llvm::function_ref<Values(size_t branch)> body);
RematOp buildRemat(Builder &b, bool keepDots, mlir::ArrayAttr keep,
                   BodyBuilder body);
MapOp buildMap(Builder &b, int64_t length, ValueRange xs, BodyBuilder body);
CustomVjpOp buildCustomVjp(Builder &b, ValueRange values, ValueRange inputs,
                           BodyBuilder body);

/// Copies the block's ops to the builder, and returns what the copy yields.
Values cloneBody(Builder &b, mlir::Block &block, ValueRange arguments,
                 mlir::IRMapping &mapping);
Values lookUp(const mlir::IRMapping &mapping, ValueRange values);

inline ValueRange yieldsOf(mlir::Block &block) {
  return block.back().getOperands();
}

/// The outer values that the op's regions use.
llvm::SetVector<Value> capturesOf(Operation *op);
/// Its operands and captures.
llvm::SetVector<Value> inputsOf(Operation *op);

/// The yields of a loop's body that the `wanted` ones depend on through any
/// number of iterations. `live` receives every value that they depend on.
llvm::SmallBitVector liveYields(mlir::Block &body, size_t carries,
                                llvm::SmallBitVector wanted,
                                llvm::DenseSet<Value> &live);

/// A type with a new first dimension, or without its first.
mlir::RankedTensorType stacked(Type type, int64_t length);
mlir::RankedTensorType sliced(Type type);

/// The sharding of a slice or a stack of a tensor, whichever has `rank`.
Sharding withRank(Sharding sharding, int rank);

} // namespace weft::ir

#endif // WEFT_DIALECT_CONTROLFLOW_H
