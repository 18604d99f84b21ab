// Roughly what ops take on one device, before they are fused into steps. That
// is enough to weigh them against each other.

#ifndef WEFT_ANALYSIS_OPCOSTS_H
#define WEFT_ANALYSIS_OPCOSTS_H

#include "weft/Dialect/Ops.h"
#include "weft/Hardware/Topology.h"

namespace weft::ir {

class OpCosts {
public:
  /// `topology` is a name or JSON. Empty stands for CPUs.
  static FailureOr<OpCosts> on(const std::string &topology, Location location);

  /// The time of each of the block's ops, given that cheap values are never
  /// stored.
  DenseMap<Operation *, double> secondsIn(mlir::Block &block) const;

  /// The time of one more copy of the op, fused into its user.
  double secondsToRepeat(Operation *op) const { return secondsOf(op, false); }

  /// Between stages, which lie on the slowest links.
  double secondsToSend(double bytes) const {
    return bytes / topology.levels.front().bandwidth;
  }

private:
  explicit OpCosts(Topology topology) : topology(std::move(topology)) {}

  double secondsOf(Operation *op, bool isStored) const;

  Topology topology;
};

} // namespace weft::ir

#endif // WEFT_ANALYSIS_OPCOSTS_H
