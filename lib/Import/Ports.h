// What JAX says of a function's arguments and results: their paths, shardings
// and donation.

#ifndef WEFT_IMPORT_PORTS_H
#define WEFT_IMPORT_PORTS_H

#include "SourceOp.h"

namespace weft::ir::hlo {

/// `function` has been made from `source`, whose tokens it leaves out.
void annotatePorts(Importer &importer, FuncOp source, FuncOp function);

/// How many of the function's first arguments and results only order effects.
unsigned countTokens(FuncOp source);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_PORTS_H
