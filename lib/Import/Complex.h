// Complex numbers, as a last dimension that holds the two parts.

#ifndef WEFT_IMPORT_COMPLEX_H
#define WEFT_IMPORT_COMPLEX_H

#include "SourceOp.h"

namespace weft::ir::hlo {

/// The rule for an op with complex operands or results; null if it has none.
const Rule *complexRuleFor(Operation *op);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_COMPLEX_H
