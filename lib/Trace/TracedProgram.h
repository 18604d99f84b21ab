// Traces one call into an annotated module.

#ifndef WEFT_TRACE_TRACEDPROGRAM_H
#define WEFT_TRACE_TRACEDPROGRAM_H

#include "Tracer.h"
#include "weft/Trace/Jit.h"

namespace weft::detail {

struct TracedProgram {
  OwnedModule owned;
  /// The function's result, with abstract tensors.
  std::shared_ptr<const void> result;

  std::vector<Tensor> captured;
  size_t resultCount = 0;
  /// For each argument: whether an option, not the tensor, chose its sharding.
  std::vector<bool> placedByRule;
  /// For each argument, the stages that it was on. A function that takes a
  /// gradient chooses its own stages, and has none of these.
  std::vector<StageMap> pins;
  /// The warnings of tracing, which nobody has been given yet.
  std::vector<Diagnostic> warnings;
  HostFunctions hostFunctions;
};

/// `definition` is where jit was called.
absl::StatusOr<TracedProgram> traceProgram(const Call &call,
                                           const JitOptions &options,
                                           const Mesh &mesh, Site definition);

StageMap stagesOn(const Tensor &tensor, const Mesh &mesh);

/// The sharding of `tensor`, if it is split over `mesh`.
const Sharding *shardingOn(const Tensor &tensor, const Mesh &mesh);

} // namespace weft::detail

#endif // WEFT_TRACE_TRACEDPROGRAM_H
