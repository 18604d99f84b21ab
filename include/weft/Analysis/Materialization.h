// Decides which values are stored, and which are computed again wherever they
// are needed.

#ifndef WEFT_ANALYSIS_MATERIALIZATION_H
#define WEFT_ANALYSIS_MATERIALIZATION_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

/// Whether the op can be part of a kernel.
bool isFusible(Operation *op);

enum class Materialization : uint8_t {
  /// Never stored.
  Inline,
  /// A reshape that shares the memory of its operand.
  View,
  /// Stored to save work.
  Cached,
  /// Stored because something can only read it from memory.
  Required
};

/// For the results of the block's ops. The regions in it must be fused already.
DenseMap<Value, Materialization> chooseMaterializations(mlir::Block &block);

} // namespace weft::ir

#endif // WEFT_ANALYSIS_MATERIALIZATION_H
