// Chooses where a model is cut into chunks.

#ifndef WEFT_TRANSFORMS_PIPELINE_STAGEPARTITIONER_H
#define WEFT_TRANSFORMS_PIPELINE_STAGEPARTITIONER_H

#include "PipelinedOps.h"
#include "weft/Analysis/OpCosts.h"

namespace weft::ir {

struct StagePartition {
  /// An ordinal and, for a scan, how many of its iterations are done.
  using Point = std::pair<int64_t, int64_t>;

  /// `memoryBytes` is what a device has, or 0.
  static StagePartition choose(FuncOp function, const PipelinedOps &pipelined,
                               const OpCosts &costs, int64_t memoryBytes);

  int chunkAt(Point point) const {
    return int(llvm::upper_bound(starts, point) - starts.begin());
  }

  /// The start of every chunk but the first.
  std::vector<Point> starts;
  /// What each stage holds, in words.
  std::vector<std::string> layers;
  /// The scans whose forward pass starts with the last row.
  llvm::DenseSet<int64_t> reversed;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PIPELINE_STAGEPARTITIONER_H
