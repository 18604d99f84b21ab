// Meshes, shardings and donation, as Shardy and JAX write them.

#ifndef WEFT_IMPORT_ANNOTATIONS_H
#define WEFT_IMPORT_ANNOTATIONS_H

#include "SourceOp.h"

namespace weft::ir::hlo {

/// Sets the importer's mesh to the module's largest.
LogicalResult readMesh(Importer &importer);

struct OpenSpec {
  PartitionSpec spec;
  /// Whether any dimension is left to propagation.
  bool isOpen = false;
};
/// An #sdy.sharding of a tensor of `rank`.
OpenSpec readSharding(SourceOp &op, Attribute sharding, int rank);

void annotatePorts(Importer &importer, FuncOp source, FuncOp function);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_ANNOTATIONS_H
