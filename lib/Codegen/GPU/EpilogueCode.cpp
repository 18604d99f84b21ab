// Each op builds its scalar arithmetic as it does for any kernel, and that is
// printed, so no op's meaning is written a second time.

#include "EpilogueCode.h"

#include "../Kernels.h"
#include "CudaConfig.h"
#include "absl/strings/str_replace.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir::gpu {

namespace arith = mlir::arith;

static std::string typeName(Type type) {
  return type.isInteger(1)  ? "bool"
         : type.isInteger() ? absl::StrCat("u", type.getIntOrFloatBitWidth())
                            : absl::StrCat("f", type.getIntOrFloatBitWidth());
}

/// With $0 to $2 for the operands, and $T for the result's type.
static std::string expressionFor(Operation *op) {
  static const llvm::StringMap<const char *> forms = {
      {"addf", "$0 + $1"},
      {"addi", "$0 + $1"},
      {"subf", "$0 - $1"},
      {"mulf", "$0 * $1"},
      {"divf", "$0 / $1"},
      {"negf", "-$0"},
      {"andi", "$0 & $1"},
      {"ori", "$0 | $1"},
      {"xori", "$0 ^ $1"},
      {"shrui", "$0 >> $1"},
      {"select", "$0 ? $1 : $2"},
      {"bitcast", "bitCast<$T>($0)"},
      {"extf", "$T($0)"},
      {"truncf", "$T($0)"},
      {"uitofp", "$T($0)"},
      {"absf", "fabsf($0)"},
      {"roundeven", "rintf($0)"},
      {"powf", "powf($0, $1)"},
      {"oeq", "$0 == $1"},
      {"eq", "$0 == $1"},
      {"une", "$0 != $1"},
      {"ne", "$0 != $1"},
      {"olt", "$0 < $1"},
      {"ult", "$0 < $1"},
      {"ole", "$0 <= $1"},
      {"ule", "$0 <= $1"},
      {"ogt", "$0 > $1"},
      {"ugt", "$0 > $1"},
      {"oge", "$0 >= $1"},
      {"uge", "$0 >= $1"},
      {"uno", "isnan($0) || isnan($1)"}};
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    auto real = dyn_cast<mlir::FloatAttr>(constant.getValue());
    llvm::APInt bits =
        real ? real.getValue().bitcastToAPInt()
             : cast<mlir::IntegerAttr>(constant.getValue()).getValue();
    std::string text = absl::StrFormat("%#xU", bits.getZExtValue());
    return real ? "bitCast<$T>(" + text + ")" : text;
  }
  StringRef name = op->getName().stripDialect();
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    name = stringifyEnum(compare.getPredicate());
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    name = stringifyEnum(compare.getPredicate());
  // The rest are math functions of one operand, named as in C.
  return forms.contains(name) ? forms.at(name) : name.str() + "f($0)";
}

/// Builds the arithmetic of one element. Returns the results.
static Values buildScalars(FusionOp fusion, mlir::Block &block) {
  ScalarBuilder b(fusion.getLoc(), fusion.getContext());
  b.setInsertionPointToEnd(&block);
  mlir::IRMapping scalars;
  for (Value input : fusion.getBody()->getArguments())
    scalars.map(input,
                block.addArgument(computeType(b.getContext(), dtypeOf(input)),
                                  b.getLoc()));
  for (Operation &op : fusion.getBody()->without_terminator()) {
    Value result = op.getResult(0);
    Values operands = lookUp(scalars, op.getOperands());
    if (auto constant = dyn_cast<ConstantOp>(op))
      scalars.map(result,
                  splatValue(b,
                             cast<mlir::DenseElementsAttr>(constant.getValue()),
                             dtypeOf(result)));
    else if (auto pointwise = dyn_cast<Pointwise>(op))
      scalars.map(result, roundTo(b, pointwise.emitScalar(b, operands),
                                  dtypeOf(result)));
    else
      scalars.map(result, operands[0]);
  }
  return lookUp(scalars, yieldsOf(*fusion.getBody()));
}

std::string epilogueCode(Epilogue epilogue, int first) {
  auto [dot, fusion, product] = epilogue;
  loadKernelDialects(fusion.getContext());
  mlir::Block block;
  Values results = buildScalars(fusion, block);

  std::string before, each, after;
  DenseMap<Value, std::string> names;
  int buffer = first;
  for (auto [input, scalar] :
       llvm::zip(fusion.getInputs(), block.getArguments())) {
    if (scalar.getArgNumber() == product) {
      names[scalar] = "product.at[i]";
      continue;
    }
    auto [dtype, shape] = typeOf(input);
    bool isScalar = shape.elements() == 1;
    absl::StrAppendFormat(
        &before, "auto in%1$d = load<%2$s>(buffers.as<%3$s>(%1$d) + %4$s);\n",
        buffer, isScalar ? "1" : "Run", cudaTypeOf(dtype),
        isScalar                                      ? "0"
        : shape.elements() == shapeOf(dot).elements() ? "position"
                                                      : "column");
    names[scalar] =
        absl::StrFormat("%s(in%d.at[%s])", typeName(scalar.getType()), buffer++,
                        isScalar ? "0" : "i");
  }
  for (auto [number, op] : llvm::enumerate(block)) {
    std::string type = typeName(op.getResult(0).getType());
    std::vector<std::pair<std::string, std::string>> parts = {{"$T", type}};
    for (auto [i, operand] : llvm::enumerate(op.getOperands()))
      parts.emplace_back(absl::StrCat("$", i), names[operand]);
    absl::StrAppendFormat(&each, "%s v%d = %s;\n", type, number,
                          absl::StrReplaceAll(expressionFor(&op), parts));
    names[op.getResult(0)] = absl::StrCat("v", number);
  }
  for (auto [result, scalar] : llvm::zip(fusion.getResults(), results)) {
    std::string type = cudaTypeOf(dtypeOf(result));
    absl::StrAppendFormat(&before, "Pack<%s, Run> out%d;\n", type, buffer);
    absl::StrAppendFormat(&each, "out%d.at[i] = %s(%s);\n", buffer, type,
                          names[scalar]);
    absl::StrAppendFormat(
        &after, "store(buffers.as<%2$s>(%1$d) + position, out%1$d);\n",
        buffer++, type);
  }
  return absl::StrCat(before,
                      "#pragma unroll\nfor (int i = 0; i < Run; ++i) {\n", each,
                      "}\n", after);
}

} // namespace weft::ir::gpu
