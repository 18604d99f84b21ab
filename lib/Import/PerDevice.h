// The axes of a shard_map.

#ifndef WEFT_IMPORT_PERDEVICE_H
#define WEFT_IMPORT_PERDEVICE_H

#include "SourceOp.h"

namespace weft::ir::hlo {

/// An axis of the shard_map's own mesh, which numbers the devices in its
/// collectives.
struct ManualAxis {
  std::string name;
  int64_t size, stride;
  /// The same on the importer's mesh.
  AxisNames names;

  int64_t positionOf(int64_t device) const { return device / stride % size; }
  Expr position(Builder &b) const {
    return b.make<AxisIndexOp>(b.typeFor(DType::I32, {}), names);
  }
};

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_PERDEVICE_H
