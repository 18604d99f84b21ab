// Places single tensors on the mesh. None of these changes a value.

#ifndef WEFT_TRACE_PLACEMENT_H
#define WEFT_TRACE_PLACEMENT_H

#include "weft/Sharding/Rules.h"
#include "weft/Trace/Context.h"
#include "weft/Trace/Tensor.h"

namespace weft {

/// Inside jit: fixes the sharding of `x`, and of its gradient.
Tensor constrain(const Tensor &x, const PartitionSpec &spec, Site site = {});

/// The same, with the sharding that the jit's rules give dimensions of these
/// names. Without rules it does nothing.
Tensor constrainLogical(const Tensor &x, const std::vector<std::string> &names,
                        Site site = {});

/// Inside jit: `x`, sharded however `model` is. They have one shape.
Tensor shardLike(const Tensor &x, const Tensor &model, Site site = {});

/// Inside jit: a stage of the pipeline, if there is one, ends here. Without any
/// such marks Weft chooses the places, and with more than it needs it chooses
/// among them. In a scan, the places are those after so many `iterations`, or
/// after every iteration.
void endStage(const std::vector<int64_t> &iterations = {}, Site site = {});

/// What a jit's options make of its mesh, for code that lays its own work out.
/// Axes that the mesh lacks are left out of every list.
struct MeshUse {
  /// It has no axes outside jit, or inside a shardMap.
  static MeshUse current();

  /// How many parts the axes cut a dimension into.
  int64_t sizeOf(const AxisNames &axes) const;
  /// What the rules give dimensions of these names: one entry for each.
  PartitionSpec specFor(const std::vector<std::string> &names) const;

  Mesh mesh;
  AxisNames batch, sequence, stage;
  std::vector<LogicalRule> rules;
  /// Under JitOptions::autoShard, the other axes. Only the solver gives them a
  /// use.
  AxisNames spare;
};

/// Outside jit: copies `x` to the devices of `mesh`.
absl::StatusOr<Tensor> place(const Tensor &x, const Mesh &mesh,
                             const PartitionSpec &spec = {},
                             const Context &context = {}, Site site = {});

/// The same, for the tensor that is each process's `rows` in turn, along the
/// first dimension. All must call it, with rows of one type. Nothing is sent if
/// each has the rows that its devices need.
absl::StatusOr<Tensor> placeRows(const Tensor &rows, const Mesh &mesh,
                                 const PartitionSpec &spec = {},
                                 const Context &context = {}, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_PLACEMENT_H
