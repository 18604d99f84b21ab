// What an op tells the passes about itself. A pass asks for these, and names an op
// only to rewrite that very op.

#ifndef WEFT_DIALECT_INTERFACES_TD
#define WEFT_DIALECT_INTERFACES_TD

include "mlir/IR/Interfaces.td"
include "mlir/IR/OpBase.td"

class Weft_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::weft::ir::trait";
}

// The result is the first operand, with a label or a wish attached.
def Annotation : Weft_Trait<"Annotation">;
// Each result is the memory of the operand with its number.
def ViewLike : Weft_Trait<"ViewLike">;
// A pass replaces the op by others before lowering.
def Placeholder : Weft_Trait<"Placeholder">;
// The op talks to another stage of a pipeline. No pass moves work past it.
def StageExchange : Weft_Trait<"StageExchange">;
// Lowering has formed the op, and its body runs as one step.
def Kernel : Weft_Trait<"Kernel">;
// The op is linear in each of its two operands, while the other is fixed.
def Bilinear : Weft_Trait<"Bilinear">;
// Where the op is linear, it costs less to run it on partial sums than to finish
// those first.
def KeepsPartialSums : Weft_Trait<"KeepsPartialSums">;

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
    InterfaceMethod<[{
        Whether the operand is one of those that the results are linear in, all
        together, while the others are fixed.
      }], "bool", "isLinearIn", (ins "unsigned":$operand), "", "return false;">,
    InterfaceMethod<[{
        Whether the op must know where along the factor its part lies, as an iota
        must along its own dimension.
      }], "bool", "needsOffset", (ins "const ::weft::FactorRule &":$rule, "int":$factor),
      "", "return false;">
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

def Costed : Weft_Interface<"Costed"> {
  let description = [{
    An op that does more for an element than compute or pick it. No method has a
    default, so that a new op cannot be free or exact by oversight.
  }];
  let methods = [
    InterfaceMethod<"What it does on one device, for the cost model.",
      "::weft::Work", "work">,
    InterfaceMethod<"Whether it takes long enough for a collective to hide behind.",
      "bool", "isHeavy">,
    InterfaceMethod<"How the order of its sums may vary.",
      "::weft::ir::SumOrder", "sumOrder">
  ];
}

def Collective : Weft_Interface<"Collective"> {
  let description = "An op in which the devices along some axes exchange one operand.";
  let methods = [
    InterfaceMethod<"", "::weft::CollectiveKind", "kind">,
    InterfaceMethod<"", "::weft::AxisNames", "getAxes">
  ];
}

#endif // WEFT_DIALECT_INTERFACES_TD
