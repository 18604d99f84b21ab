// The dialect and its attributes.

#ifndef WEFT_DIALECT_ATTRIBUTES_H
#define WEFT_DIALECT_ATTRIBUTES_H

#include "weft/Dialect/Types.h"
#include "weft/Sharding/Sharding.h"

#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"

#include "weft/Dialect/Dialect.h.inc"
#include "weft/Dialect/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "weft/Dialect/Attributes.h.inc"

namespace weft::ir {

/// For `custom<Bare>`: an attribute without its name and angle brackets.
mlir::ParseResult parseBare(mlir::AsmParser &parser, ShardingAttr &attribute);
mlir::ParseResult parseBare(mlir::AsmParser &parser, AxesAttr &attribute);
mlir::ParseResult parseBare(mlir::AsmParser &parser, CombinerAttr &attribute);
template <class Attr>
void printBare(mlir::AsmPrinter &printer, Operation *, Attr attribute) {
  printer << toString(attribute.getValue());
}

} // namespace weft::ir

#endif // WEFT_DIALECT_ATTRIBUTES_H
