// Reorders the ops of a block, past matmuls but never moving one.

#ifndef WEFT_ANALYSIS_OPORDER_H
#define WEFT_ANALYSIS_OPORDER_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

/// Knows the order of ops as they move. MLIR would number a whole block again
/// after each move, which takes quadratic time.
class OpOrder {
public:
  /// The two must be in one block.
  bool isBefore(Operation *a, Operation *b);
  /// Whether stages talk after `a` and up to `b`, which is later.
  bool areApart(Operation *a, Operation *b);
  void moveBefore(Operation *op, Operation *point);
  void moveAfter(Operation *op, Operation *point);
  void erase(Operation *op);

  /// Moves `op` up to just before `point`, with what it needs. Does nothing,
  /// and returns false, if that is `point`, a collective or a heavy op, or if
  /// stages talk in between.
  bool hoist(Operation *op, Operation *point);

  /// Moves what depends on `ops`, which are in order, down behind `point`. Does
  /// nothing, and returns false, if that is `point` or a heavy op.
  bool delayUsers(ArrayRef<Operation *> ops, Operation *point);

private:
  void number(Operation *op);
  void sort(llvm::MutableArrayRef<Operation *> ops);

  /// They rise along a block. An op that is new or has moved has none yet.
  DenseMap<Operation *, int64_t> positions;
  /// The ops of each block that talk to other stages. They never move.
  DenseMap<mlir::Block *, SmallVector<Operation *>> walls;
};

} // namespace weft::ir

#endif // WEFT_ANALYSIS_OPORDER_H
