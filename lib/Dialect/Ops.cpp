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

template <class Op>
static mlir::ParseResult parseAs(mlir::OpAsmParser &parser,
                                 mlir::OperationState &state) {
  state.name = mlir::OperationName(Op::getOperationName(), state.getContext());
  return Op::parse(parser, state);
}

/// Reads the names that ops had in version 0.1.
std::optional<mlir::Dialect::ParseOpHook>
WeftDialect::getParseOperationHook(StringRef name) const {
  if (name == "weft.watch")
    return parseAs<GradInputOp>;
  if (name == "weft.handover")
    return parseAs<StageTransferOp>;
  return std::nullopt;
}

Operation *WeftDialect::materializeConstant(mlir::OpBuilder &builder,
                                            Attribute value, Type type,
                                            Location location) {
  return ConstantOp::create(builder, location, cast<mlir::ElementsAttr>(value));
}

} // namespace weft::ir
