// Reverse-mode differentiation of one block.

#ifndef WEFT_TRANSFORMS_AUTODIFF_BACKWARDSWEEP_H
#define WEFT_TRANSFORMS_AUTODIFF_BACKWARDSWEEP_H

#include "weft/Dialect/Backward.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

class BackwardSweep final : public Backward {
public:
  /// `active` holds the values that depend on the inputs. If the cotangents of
  /// `activations` are to be rounded, that set is not null. Nested sweeps share
  /// both.
  BackwardSweep(const Builder &builder, llvm::DenseSet<Value> &active,
                llvm::DenseSet<Value> *activations)
      : Backward(builder.getLoc(), builder), active(active),
        activations(activations) {}

  /// Marks what the active values reach from `begin` up to `end`, and returns
  /// those ops.
  SmallVector<Operation *> findActiveOps(Operation *begin, Operation *end);
  LogicalResult run(ArrayRef<Operation *> path);
  /// Replaces the forward ops that had to grow results. Call it once the
  /// forward values are no longer needed as keys.
  void finish();

  bool wants(Value value) const override { return active.contains(value); }
  Expr incoming(Value result) override { return (*this)(sums.lookup(result)); }
  void add(Value operand, llvm::function_ref<Expr()> build) override;
  /// In the dtype of sums; zeros if nothing depends on the value.
  Expr wideCotangent(Value value);

private:
  /// The backward ops of a region. They still refer to the forward's values.
  struct Transposed;
  std::unique_ptr<Transposed>
  transpose(mlir::Block &body, ArrayRef<unsigned> seeded, ValueRange wanted);
  void markActiveCarries(WhileOp loop);
  void markActivations(Operation *op);
  void roundCotangents(Operation *op);
  Values activeCaptures(Operation *op) const;
  SmallVector<unsigned> seededResults(Operation *op) const;

  LogicalResult differentiate(Operation *op);
  LogicalResult differentiateScan(ScanOp op);
  LogicalResult differentiateSwitch(SwitchOp op);
  LogicalResult differentiateRemat(RematOp op);
  LogicalResult differentiateCustom(CustomVjpOp op);
  LogicalResult differentiateComposite(CompositeOp op);

  llvm::DenseSet<Value> &active;
  llvm::DenseSet<Value> *activations;
  DenseMap<Value, Value> sums;
  SmallVector<std::pair<Operation *, Operation *>> grown;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_AUTODIFF_BACKWARDSWEEP_H
