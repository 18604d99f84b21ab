// Makes the inner values of a resharded program its results, for the verifier.

#ifndef WEFT_COMPILER_PROBES_H
#define WEFT_COMPILER_PROBES_H

#include "weft/Dialect/Program.h"
#include "weft/Support/Diagnostic.h"

namespace weft::ir {

/// A value that is handed out. Each scan around it adds a first dimension.
struct Probe {
  /// Such as "dot, in the gradient of this line".
  std::string subject;
  SourceLocation location;
  /// The number of each op around it, outermost first, and then its own.
  std::vector<int64_t> places;
  /// For each of those, the direction of its iterations, or 0 if it has none.
  std::vector<int> directions;
  /// How far off it may be, as a part of its scale.
  double tolerance = 0;
  /// How much further, whatever its scale.
  double floor = 0;
  /// Whether it may come from a user's kernel.
  bool isUsers = false;
  /// Whether it says which elements are the largest, as a router does.
  bool isChoice = false;
};

/// Gives the function a further result for each probe: for every op or, if not
/// `everyOp`, for those that may round differently when they are split. The
/// function's own results come first, and are probes too.
std::vector<Probe> addProbes(FuncOp function, bool everyOp);

/// Turns the same function into one for a single device. It has a further
/// argument for each further probe, which later ops use. It returns two results
/// for every probe: what it computes there, and the scale of that value's
/// rounding errors. Unless it `followsSums`, it uses only the arguments for
/// choices.
void makeTwin(FuncOp function, bool everyOp, bool followsSums = true);

/// How far a composite's kernel may be from its body, as a part of the largest
/// element.
double toleranceFor(CompositeOp op);

} // namespace weft::ir

#endif // WEFT_COMPILER_PROBES_H
