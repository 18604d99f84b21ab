// What an op tells the passes about itself. No pass lists the ops.

#ifndef WEFT_DIALECT_INTERFACES_TD
#define WEFT_DIALECT_INTERFACES_TD

include "mlir/IR/Interfaces.td"

class Weft_Interface<string name> : OpInterface<name> {
  let cppNamespace = "::weft::ir";
}

def Differentiable : Weft_Interface<"Differentiable"> {
  let description = "An op with a reverse-mode derivative.";
  let methods = [
    InterfaceMethod<"Turns cotangents of the results into those of the operands.",
      "void", "backward", (ins "::weft::ir::Backward &":$b)>
  ];
}

def Shardable : Weft_Interface<"Shardable"> {
  let description = "An op that devices can run on shards of its operands.";
  let methods = [
    InterfaceMethod<"How its dimensions correspond; elementwise by default.",
      "::weft::FactorRule", "factorRule", (ins), "", [{
        return ::weft::FactorRule::elementwise(
            shapeOf($_op->getResult(0)), $_op->getNumOperands());
      }]>,
    InterfaceMethod<"A rule that moves more, for where the first splits less.",
      "::std::optional<::weft::FactorRule>", "secondRule", (ins), "", "return {};">,
    InterfaceMethod<[{
        Adjusts the op, which already has local operands and types, if it depends
        on where the device's shard lies. Returns replacements for its results,
        or none.
      }], "::weft::ir::Values", "localize", (ins "const ::weft::ir::Locality &":$where),
      "", "return {};">,
    InterfaceMethod<"Whether partial sums in all operands give a partial sum.",
      "bool", "isLinear", (ins), "", "return false;">
  ];
}

def Batchable : Weft_Interface<"Batchable"> {
  let description = "An op that can be in the body of a `weft.map`.";
  let methods = [
    InterfaceMethod<"Builds its results for every example; elementwise by default.",
      "::weft::ir::Values", "batch", (ins "::weft::ir::Batcher &":$b), "",
      "return batchElementwise(b, $_op);">
  ];
}

def DataFlowOpInterface : Weft_Interface<"DataFlowOpInterface"> {
  let description = "An op that hands values on unchanged, as into and out of a loop.";
  let methods = [
    InterfaceMethod<"Whether the values of each edge have matching types.", "bool", "agrees">,
    InterfaceMethod<"Its edges, if it agrees.",
      "::llvm::SmallVector<::weft::ir::Edge>", "edges">
  ];
}

def Pointwise : Weft_Interface<"Pointwise"> {
  let description = "An op whose elements depend on those at the same index.";
  let methods = [
    InterfaceMethod<[{
        Builds the arithmetic on scalars or vectors of the operands' compute
        types. The caller rounds a 16-bit result.
      }],
      "::mlir::Value", "emitScalar",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::ValueRange":$x)>,
    InterfaceMethod<"Whether it only hands bits on, which rounding would change in a NaN.",
      "bool", "keepsBits", (ins), "", "return false;">,
    InterfaceMethod<"Roughly how many instructions an element takes.",
      "int", "cost", (ins), "", "return 1;">
  ];
}

def Indexing : Weft_Interface<"Indexing"> {
  let description = "An op whose elements are picked from its operands.";
  let methods = [
    InterfaceMethod<"Builds the element of the result at `index`.",
      "::mlir::Value", "emitElement",
      (ins "::weft::ir::ElementBuilder &":$b,
           "::llvm::ArrayRef<::mlir::AffineExpr>":$index)>
  ];
}

#endif // WEFT_DIALECT_INTERFACES_TD
