// Warns where a large tensor that was split has to be gathered.

#ifndef WEFT_TRANSFORMS_SPMD_REPLICATION_H
#define WEFT_TRANSFORMS_SPMD_REPLICATION_H

#include "AxisChooser.h"

namespace weft::ir {

class ReplicationWarnings {
public:
  explicit ReplicationWarnings(const AxisChooser &chooser) : chooser(chooser) {}

  /// The operand is about to be moved to `wanted`, for its op's sake.
  void check(mlir::OpOperand &operand, const Sharding &wanted);

private:
  /// Whether the op could not run on the operand's shards, whatever the
  /// others'.
  bool isUnsplittable(mlir::OpOperand &operand) const;

  const AxisChooser &chooser;
  /// One line of the user's is often many ops.
  llvm::DenseSet<Attribute> reported;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_SPMD_REPLICATION_H
