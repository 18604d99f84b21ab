// The cheapest set of values to store, so that others can be computed again.
//
//   product:4 -> rounded:2 -> wide:4 -> tanh:4 (wanted)
//                                   \-> square:4 (wanted)
//
// Here that is `rounded`. It is a minimum vertex cut, found by augmenting paths
// (Ford and Fulkerson), which suits graphs of a few dozen nodes.

#ifndef WEFT_TRANSFORMS_MATMUL_MINCUT_H
#define WEFT_TRANSFORMS_MATMUL_MINCUT_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace weft::ir {

struct CutNode {
  /// The cost of a node that must not be stored.
  static constexpr int64_t Never = INT64_MAX / 4;

  int64_t cost = 0;
  llvm::SmallVector<unsigned, 2> operands;
  bool isWanted = false;
};

/// The nodes, in order, that lie on every path from node 0 to a wanted one. Of
/// equally cheap sets, it takes the one that leaves least to compute again.
llvm::SmallVector<unsigned> findMinCut(llvm::ArrayRef<CutNode> nodes);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMUL_MINCUT_H
