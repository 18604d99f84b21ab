// Teaches MLIR's parser the syntax of stablehlo, chlo and sdy, whose own
// definitions are not packaged. Their ops stay unregistered, and what they hold
// becomes builtin attributes:
//
//   GT, "data"              a string            ?          a unit
//   [..], {..}, <..>        an array            key = ..   a dictionary of one
//   [1] x [0], 0:8:2        an array of the parts

#ifndef WEFT_IMPORT_SYNTAX_H
#define WEFT_IMPORT_SYNTAX_H

#include "weft/Dialect/Program.h"

namespace weft::ir::hlo {

/// The attribute that lists the values an op's own syntax gives no name.
inline constexpr llvm::StringLiteral Unnamed = "unnamed";

void loadDialects(MLIRContext *context);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_SYNTAX_H
