// Computes the elements of a fusion's values, one vector at a time.
//
// An index is affine in the loop counters and in the lane number. A load whose
// offset ignores the lane is a scalar, one that is `lane` plus something
// uniform is a vector load, and any other is a gather. Arithmetic stays scalar
// until it meets a vector.

#ifndef WEFT_CODEGEN_ELEMENTEMITTER_H
#define WEFT_CODEGEN_ELEMENTEMITTER_H

#include "weft/Dialect/Ops.h"
#include "weft/Dialect/Scalars.h"

#include <map>

namespace weft::ir {

class ElementEmitter;

/// What all the loops of a kernel share.
struct KernelState {
  /// The memory of the inputs, and of the results stored so far.
  DenseMap<Value, Value> pointers;
  llvm::DenseSet<Value> inputs;
  /// Values that the kernel needs only one element of for now, and that.
  DenseMap<Value, Value> held;
  /// The values of the affine symbols: loop counters and run-time indices.
  SmallVector<Value> symbols;
  /// Loads that no loop affects go before this op, if it is set.
  Operation *outerLoop = nullptr;
  /// For the pointers that are aligned to more than their elements.
  DenseMap<Value, int64_t> alignments;
  /// Without them, a lane that is not wanted loads an input's first element.
  bool hasMaskedLoads = true;
  /// A value that is in registers, and what gives its elements at an offset.
  Value tile;
  std::function<Value(ElementEmitter &, mlir::AffineExpr)> readTile;

  mlir::AffineExpr symbolFor(Value value) {
    symbols.push_back(value);
    return mlir::getAffineSymbolExpr(symbols.size() - 1, value.getContext());
  }
};

/// Of `count` lanes, the first `active` hold elements.
struct Lanes {
  int64_t count = 1, active = 1;
};

/// Serves one pass through an innermost loop's body.
class ElementEmitter final : public ElementBuilder {
public:
  ElementEmitter(const ScalarBuilder &builder, KernelState &state, Lanes lanes)
      : ElementBuilder(builder.getLoc(), builder), state(state), lanes(lanes) {}

  static mlir::AffineExpr lane(MLIRContext *context) {
    return mlir::getAffineDimExpr(0, context);
  }

  /// For a tensor of any rank, `index` may also be one row-major position.
  Value element(Value tensor, ArrayRef<mlir::AffineExpr> index) override;
  Value elementIf(Value condition, Value tensor,
                  ArrayRef<mlir::AffineExpr> index, Value otherwise) override;
  mlir::AffineExpr bind(Value integer) override;
  Value evaluate(mlir::AffineExpr expression) override;
  Value andInRange(Value condition, mlir::AffineExpr position,
                   int64_t size) override;

  /// The lanes of `index` must be neighbours in memory.
  void store(Value element, Value pointer, const TensorType &type,
             ArrayRef<mlir::AffineExpr> index);
  Value load(Value pointer, const TensorType &type,
             ArrayRef<mlir::AffineExpr> index);
  /// For one lane.
  Value addressOf(Value pointer, const TensorType &type,
                  ArrayRef<mlir::AffineExpr> index);
  /// `value` in every lane, if it is a scalar and there are several.
  Value spread(Value value);
  /// `value` in the active lanes, and `otherwise` in the rest.
  Value keepActive(Value value, Value otherwise);

private:
  Value compute(Operation *op, ArrayRef<mlir::AffineExpr> index);
  /// Spreads all of `values` if any is a vector.
  void match(llvm::MutableArrayRef<Value> values);
  template <class Op>
  Value binary(Value a, Value b);
  Value both(Value a, Value b);
  /// The lanes that may touch memory, or null for all.
  Value mask();
  bool varies(mlir::AffineExpr expression) const;
  mlir::AffineExpr offsetOf(const Shape &shape,
                            ArrayRef<mlir::AffineExpr> index) const;
  /// Lane 0's offset if the others follow it; otherwise null.
  mlir::AffineExpr startOfRun(mlir::AffineExpr offset) const;
  Value address(Value pointer, Type element, Value offset);
  /// Touches no memory in a lane whose guard is false.
  Value loadGuarded(Value pointer, DType dtype, mlir::AffineExpr offset);
  /// The alignment of a vector that starts at the element `start`.
  uint32_t alignmentAt(Value pointer, DType dtype,
                       mlir::AffineExpr start) const;

  KernelState &state;
  Lanes lanes;
  /// Where the element being built is wanted; null for everywhere.
  Value guard;
  std::map<SmallVector<const void *, 8>, Value> known;
};

} // namespace weft::ir

#endif // WEFT_CODEGEN_ELEMENTEMITTER_H
