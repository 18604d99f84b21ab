#include "weft/Dialect/Ops.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include "weft/Dialect/Dialect.cpp.inc"
#include "weft/Dialect/Interfaces.cpp.inc"

#define GET_OP_CLASSES
#include "weft/Dialect/Ops.cpp.inc"

namespace weft::ir {

void WeftDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "weft/Dialect/Ops.cpp.inc"
      >();
}

Operation *WeftDialect::materializeConstant(mlir::OpBuilder &builder,
                                            Attribute value, Type type,
                                            Location location) {
  return ConstantOp::create(builder, location, cast<mlir::ElementsAttr>(value));
}

} // namespace weft::ir
