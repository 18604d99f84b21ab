// The carries of a scan that only add up a term from each iteration.

#ifndef WEFT_TRANSFORMS_MICROBATCH_LOOPACCUMULATORS_H
#define WEFT_TRANSFORMS_MICROBATCH_LOOPACCUMULATORS_H

#include "weft/Dialect/Builder.h"

namespace weft::ir {

/// The use of the term, if the carry is such a sum; otherwise null.
mlir::OpOperand *termOf(ScanOp loop, unsigned carry);

/// A sum from zero that is to become one for each of `terms`.
struct Resum {
  unsigned carry;
  Values terms;
  /// Where they are added, if that is known yet.
  SmallVector<int> segments;
};

/// Rebuilds `loop`. After it, `combine` makes each old result of the new ones.
void replaceSums(ScanOp loop, ArrayRef<Resum> sums,
                 llvm::function_ref<Value(Builder &, ValueRange)> combine);

/// Gives each segment its own accumulator, where several add to one: a tied
/// weight's gradient then crosses between stages once a step.
void separateSums(ScanOp loop);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MICROBATCH_LOOPACCUMULATORS_H
