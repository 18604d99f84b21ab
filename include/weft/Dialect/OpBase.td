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
    : Op<Weft_Dialect, mnemonic, traits>;

defvar HasDerivative = DeclareOpInterfaceMethods<Differentiable>;
defvar HasBatching = DeclareOpInterfaceMethods<Batchable, ["batch"]>;
defvar HasElements = DeclareOpInterfaceMethods<Indexing>;
class HasRule<list<string> more = []>
    : DeclareOpInterfaceMethods<Shardable, !listconcat(["factorRule"], more)>;

defvar OperandToResult = " attr-dict `:` type($operand) `->` type($result)";
defvar FunctionalType = " attr-dict `:` functional-type(operands, results)";

#endif // WEFT_DIALECT_OPBASE_TD
