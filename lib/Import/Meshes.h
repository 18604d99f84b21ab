// Shardy's meshes and shardings, and what they come to on Weft's one mesh.

#ifndef WEFT_IMPORT_MESHES_H
#define WEFT_IMPORT_MESHES_H

#include "SourceOp.h"

namespace weft::ir::hlo {

/// The one with the most devices.
Mesh largestMesh(Importer &importer);

/// An #sdy.sharding, in the names of its own mesh.
struct SourceSharding {
  Mesh mesh;
  PartitionSpec spec;
  /// Whether any dimension is left to propagation.
  bool isOpen = false;
  /// Along these, devices hold the terms of a sum.
  std::vector<std::string> unreduced;
};
/// `value` is the source's, and has that sharding.
SourceSharding readSharding(SourceOp &op, Attribute sharding, Value value);

/// Whether an axis must keep its size, as that of a shard_map must.
enum class Sizes : bool { MayChange, Stay };
/// The axes of the importer's mesh that stand for an axis of `mesh`: its
/// namesake, or else those that number the same devices.
AxisNames translate(SourceOp &op, const Mesh &mesh, const AxisName &axis,
                    Sizes sizes);
/// Nothing if it says nothing about the importer's mesh.
std::optional<PartitionSpec> translate(SourceOp &op,
                                       const SourceSharding &sharding);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_MESHES_H
