// Places what lies outside the model: arguments, results, and ops such as an
// optimizer's.

#ifndef WEFT_TRANSFORMS_PIPELINE_STAGEPLACEMENT_H
#define WEFT_TRANSFORMS_PIPELINE_STAGEPLACEMENT_H

#include "ScanSplitter.h"

namespace weft::ir {

/// An argument lives on the stage that needs it first, and a result where the
/// argument that it replaces does. An op goes to the stage of its largest
/// operand. One that has none to go by keeps no segment, and is left to run
/// where it is needed.
void placeOnStages(FuncOp function, const ScanSplitter &splitter);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PIPELINE_STAGEPLACEMENT_H
