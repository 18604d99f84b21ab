// Which values of a body differ between the examples or devices that run it.

#ifndef WEFT_TRANSFORMS_AUTODIFF_UNIFORMITYANALYSIS_H
#define WEFT_TRANSFORMS_AUTODIFF_UNIFORMITYANALYSIS_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

class UniformityAnalysis {
public:
  /// `axes` is the axis that devices lie along, and empty for examples.
  UniformityAnalysis(mlir::Block &body, ValueRange varying,
                     AxisNames axes = {});

  bool varies(Value value) const { return causes.contains(value); }
  /// The argument or op where a value that varies came to.
  Value originOf(Value value) const { return causes.at(value); }

  /// Whether it is a collective over the axis, or asks for the position on it.
  bool usesAxis(Operation *op) const;
  /// The index or condition of a branch or loop, if that varies.
  Value varyingControlOf(Operation *op) const;

private:
  void visit(Operation *op);
  void pass(ValueRange targets, ValueRange sources);
  void markAll(ValueRange targets, Value source);

  AxisNames axes;
  DenseMap<Value, Value> causes;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_AUTODIFF_UNIFORMITYANALYSIS_H
