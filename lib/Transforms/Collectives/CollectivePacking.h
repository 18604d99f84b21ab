// Collectives as NCCL sees them: each rank's part is one block of memory.

#ifndef WEFT_TRANSFORMS_COLLECTIVES_COLLECTIVEPACKING_H
#define WEFT_TRANSFORMS_COLLECTIVES_COLLECTIVEPACKING_H

#include "weft/Dialect/Builder.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

/// Any collective but a permute.
class BlockCollective {
public:
  explicit BlockCollective(Operation *op);

  /// Whether its parts are blocks as it is.
  bool isContiguous() const;
  /// Its operand as [blocks, length]: one block, or one for each rank.
  Expr pack(Expr operand) const;
  /// The same collective on such an operand, whose length may be another.
  Expr run(Builder &b, Expr blocks) const;
  /// Its result, from what `run` gives for its operand.
  Expr unpack(Expr blocks) const;

private:
  Operation *op;
  int64_t ranks;
  /// How many elements the dimensions before the split or joined one count; 0
  /// if there is no such dimension.
  int64_t beforeSplit, beforeJoin;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_COLLECTIVES_COLLECTIVEPACKING_H
