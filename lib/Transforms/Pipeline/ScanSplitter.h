// Cuts scans over layers, and with them the stacks that they read and write.
//
// A stack that is cut becomes a concatenation of its parts, a join. Ops on a
// join are then done on each part, until it reaches a result or an op that
// needs it whole:
//
//   w - rate * join(g0, g1)    becomes    join(w0 - rate * g0, w1 - rate * g1)
//
// where w0 and w1 are slices of the argument w, which no stage holds whole.

#ifndef WEFT_TRANSFORMS_PIPELINE_SCANSPLITTER_H
#define WEFT_TRANSFORMS_PIPELINE_SCANSPLITTER_H

#include "weft/Dialect/Builder.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

class ScanSplitter {
public:
  /// The first row of each part, and the end of the last.
  using Bounds = SmallVector<int64_t>;

  /// Arguments that already lie in parts are cut there.
  explicit ScanSplitter(FuncOp function);

  /// Makes a scan of each part, in the part's segment.
  void cut(ScanOp scan, const Bounds &bounds, ArrayRef<int> segments);

  /// Pushes every join as far as it goes.
  void finish();

  /// By their numbers. A cut argument is used only by slices of its parts, and
  /// a cut result is a concatenation.
  DenseMap<unsigned, Bounds> arguments, results;

private:
  Values split(Value value, const Bounds &bounds);
  Value join(Builder &b, ValueRange parts);
  bool canCut(Port port) const;
  /// Replaces the op, or returns nothing.
  Values doInParts(Operation *op, int factor, const Bounds &bounds);
  /// Makes a slice of a join read the one part that it lies in, if there is
  /// one.
  static void narrow(SliceOp slice, ValueRange parts);
  /// Does the block's ops on joins in parts.
  void push(mlir::Block &block);
  bool cutResults();
  void spreadCreations();

  FuncOp function;
  llvm::SetVector<Operation *> joins;
  /// What has taken the place of a value.
  DenseMap<Value, Value> replacements;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PIPELINE_SCANSPLITTER_H
