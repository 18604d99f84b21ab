// The types and base class of the ops.

#ifndef WEFT_DIALECT_OPBASE_TD
#define WEFT_DIALECT_OPBASE_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "weft/Dialect/Attributes.td"
include "weft/Dialect/Interfaces.td"

class Weft_TensorOf<string test, string text>
    : Type<CPred<"::weft::ir::isTensorOf($_self, [](::weft::DType dtype) { "
                 "return " # test # "; })">,
           text, "::mlir::RankedTensorType">;

def Weft_Tensor : Weft_TensorOf<"true",
    "a statically shaped tensor within the limits of 16 dimensions and 2^48 elements">;
def Weft_Floats : Weft_TensorOf<"isFloat(dtype)", "a tensor of floats">;
def Weft_Integers : Weft_TensorOf<"isInteger(dtype)", "a tensor of integers">;
def Weft_Numbers : Weft_TensorOf<"dtype != weft::DType::Bool", "a tensor of numbers">;
def Weft_Bits : Weft_TensorOf<"!isFloat(dtype)", "a tensor of integers or bools">;
def Weft_Bools : Weft_TensorOf<"dtype == weft::DType::Bool", "a tensor of bools">;
def Weft_Keys : Weft_TensorOf<"dtype == weft::DType::U64", "a tensor of ui64">;
def Weft_Indices : Weft_TensorOf<"dtype == weft::DType::I32 || dtype == weft::DType::I64",
                                 "a tensor of i32 or i64">;

def Weft_Dim : SignlessIntegerAttrBase<I64, "a dimension"> {
  let returnType = "int64_t";
  let constBuilderCall = "$_builder.getI64IntegerAttr($0)";
  let convertFromStorage = "$_self.getInt()";
}

class Weft_Op<string mnemonic, list<Trait> traits>
    : Op<Weft_Dialect, mnemonic, traits> {
  // Passes price, order and verify an op by one of these.
  defvar kinds = [Pointwise.trait, Indexing.trait, Costed.trait, Collective.trait,
                  DataFlowOpInterface.trait, Annotation.trait, Placeholder.trait,
                  StageExchange.trait, Terminator.trait];
  defvar native = !foreach(t, !filter(t, traits, !isa<NativeTrait>(t)),
                           !cast<NativeTrait>(t).trait);
  assert !ne(!size(!listremove(native, kinds)), !size(native)),
      "weft." # mnemonic # " must say what kind of op it is: give it one of " #
      !interleave(kinds, ", ");
}

// Defines the methods of Costed that do not depend on an op's operands.
class Weft_CostFacts<bit isHeavy, string sumOrder> {
  code definition =
      "bool $cppClass::isHeavy() { return " # !if(isHeavy, "true", "false") # "; }\n" #
      "SumOrder $cppClass::sumOrder() { return SumOrder::" # sumOrder # "; }\n";
}

// Declares isLinearIn, by a condition on the operand's number `i`.
class Weft_LinearIn<string condition> {
  code declaration = "bool isLinearIn(unsigned i) { return " # condition # "; }\n";
}
defvar Linear = Weft_LinearIn<"true">.declaration;
defvar LinearInFirst = Weft_LinearIn<"i == 0">.declaration;

defvar HasDerivative = DeclareOpInterfaceMethods<Differentiable>;
defvar HasBatching = DeclareOpInterfaceMethods<Batchable, ["batch"]>;
defvar HasElements = DeclareOpInterfaceMethods<Indexing>;
defvar HasCost = DeclareOpInterfaceMethods<Costed>;
class HasRule<list<string> more = []>
    : DeclareOpInterfaceMethods<Shardable, !listconcat(["factorRule"], more)>;

defvar OperandToResult = " attr-dict `:` type($operand) `->` type($result)";
defvar FunctionalType = " attr-dict `:` functional-type(operands, results)";

#endif // WEFT_DIALECT_OPBASE_TD
