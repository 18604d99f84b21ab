// Finds the ops that have to run in chunks if logits are never to exist whole.
//
//   logits = dot(x, w)                        a source
//   top = max(logits), total = sum(exp(...))  narrow, but on the way
//   d = exp(logits - top) / total - onehot    wide, like the logits
//   dx = dot(d, w), dw = dot(x, d)            where it ends
//   loss = sum(log(total) ...)                a follower

#ifndef WEFT_TRANSFORMS_MATMUL_LOSSREGION_H
#define WEFT_TRANSFORMS_MATMUL_LOSSREGION_H

#include "Rows.h"
#include "weft/Analysis/OpOrder.h"

#include "llvm/ADT/SetVector.h"

namespace weft::ir {

class LossRegion {
public:
  /// Takes the product as logits, whether or not it is.
  explicit LossRegion(DotOp product);

  /// Whether its rows go through an exponential and a reduction, which tells
  /// logits from the hidden values of a layer.
  bool hasSoftmax() const;
  /// Whether the value is about as large as the logits, or larger.
  bool isWide(Value value) const {
    return 2 * shapeOf(value).elements() > shapeOf(logits).elements();
  }

  /// Fills in the rest, for logits of `count` rows. Returns the op that needs
  /// all of them at once, or null.
  Operation *analyze(int64_t count, OpOrder &opOrder);

  Value logits;
  /// The dots that wide values come from: the logits', and a teacher's.
  llvm::SmallSetVector<Operation *, 2> sources;

  int64_t rows = 0;
  /// The ops that each chunk runs, in order.
  llvm::MapVector<Operation *, RowRule> members;
  /// The member that all inputs are ready at.
  Operation *anchor = nullptr;
  /// The ops before that which have to wait for the members, in order.
  llvm::SetVector<Operation *> followers;

private:
  SmallVector<Operation *> orderOps(OpOrder &opOrder);
  std::optional<RowRule> ruleFor(Operation *op) const;
  void addTails();

  /// The sources, and the users of what is wide and comes from them.
  llvm::SetVector<Operation *> wide;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMUL_LOSSREGION_H
