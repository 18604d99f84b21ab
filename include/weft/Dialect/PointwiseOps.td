// Ops that work element by element.

include "weft/Dialect/OpBase.td"

class Weft_PointwiseOp<string mnemonic, string text, list<Trait> traits>
    : Weft_Op<mnemonic, !listconcat(
          [Pure, Shardable, Batchable, DeclareOpInterfaceMethods<Pointwise>], traits)> {
  let summary = text;
}

// The example of an op whose operands and result have one type.
class Weft_Example<string mnemonic, Type type, bit isBinary> {
  bit takesIntegers = !or(!eq(type, Weft_Bits), !eq(type, Weft_Integers));
  string operand = !cond(!eq(type, Weft_Keys): "%key", takesIntegers: "%n", true: "%x");
  string dtype = !cond(!eq(type, Weft_Keys): "ui64", takesIntegers: "i32", true: "f32");
  string text = "```mlir\n%r = weft." # mnemonic # " " # operand #
                !if(isBinary, ", " # operand, "") # " : tensor<4x" # dtype # ">\n```";
}

class Weft_UnaryOp<string mnemonic, string text, Type type,
                   list<Trait> traits = [HasDerivative]>
    : Weft_PointwiseOp<mnemonic, text,
                       !listconcat([SameOperandsAndResultType], traits)> {
  let description = Weft_Example<mnemonic, type, false>.text;
  let arguments = (ins type:$operand);
  let results = (outs type:$result);
  let assemblyFormat = "$operand attr-dict `:` type($result)";
}

class Weft_BinaryOp<string mnemonic, string text, Type type,
                    list<Trait> traits = [HasDerivative]>
    : Weft_PointwiseOp<mnemonic, text,
                       !listconcat([SameOperandsAndResultType], traits)> {
  let description = Weft_Example<mnemonic, type, true>.text;
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

class Weft_Costs<int instructions> {
  code declaration = "int cost() { return " # instructions # "; }";
}
defvar LinearInFloats =
    Weft_LinearIn<"i == 0 && isFloat(dtypeOf(getResult()))">.declaration;
defvar KeepsBits = "bool keepsBits() { return true; }";

// A function that the math dialect has too.
class Weft_MathOp<string mnemonic, string text, string mathOp, int cost>
    : Weft_UnaryOp<mnemonic, text, Weft_Floats> {
  let extraClassDeclaration = Weft_Costs<cost>.declaration;
  let extraClassDefinition = [{
    Value $cppClass::emitScalar(mlir::ImplicitLocOpBuilder &b, ValueRange x) {
      return mlir::math::}] # mathOp # [{::create(b, x[0]);
    }
  }];
}

def Weft_ExpOp : Weft_MathOp<"exp", "Exponential", "ExpOp", 16>;
def Weft_Expm1Op : Weft_MathOp<"expm1", "exp(x) - 1, accurate near 0", "ExpM1Op", 100>;
def Weft_LogOp : Weft_MathOp<"log", "Natural logarithm", "LogOp", 24>;
def Weft_Log1pOp : Weft_MathOp<"log1p", "log(1 + x), accurate near 0", "Log1pOp", 100>;
def Weft_SqrtOp : Weft_MathOp<"sqrt", "Square root", "SqrtOp", 8>;
def Weft_RsqrtOp : Weft_MathOp<"rsqrt", "1 / sqrt(x)", "RsqrtOp", 12>;
def Weft_TanhOp : Weft_MathOp<"tanh", "Hyperbolic tangent", "TanhOp", 16>;
def Weft_ErfOp : Weft_MathOp<"erf", "Error function", "ErfOp", 24>;
def Weft_SinOp : Weft_MathOp<"sin", "Sine", "SinOp", 100>;
def Weft_CosOp : Weft_MathOp<"cos", "Cosine", "CosOp", 100>;
def Weft_FloorOp : Weft_MathOp<"floor", "Rounds down", "FloorOp", 1>;
def Weft_CeilOp : Weft_MathOp<"ceil", "Rounds up", "CeilOp", 1>;
def Weft_RoundOp : Weft_MathOp<"round", "Rounds to nearest, ties to even", "RoundEvenOp", 1>;

def Weft_LogisticOp : Weft_UnaryOp<"logistic", "1 / (1 + exp(-x))", Weft_Floats> {
  let extraClassDeclaration = Weft_Costs<24>.declaration;
}
def Weft_NegOp : Weft_UnaryOp<"neg", "Negation", Weft_Numbers,
    [HasDerivative, KeepsPartialSums]> {
  let extraClassDeclaration = Linear;
}
def Weft_AbsOp : Weft_UnaryOp<"abs", "Absolute value", Weft_Numbers>;
def Weft_SignOp : Weft_UnaryOp<"sign", "-1 or 1; zero and NaN stay", Weft_Numbers>;
def Weft_NotOp : Weft_UnaryOp<"not", "Bitwise complement", Weft_Bits, []>;

def Weft_AddOp : Weft_BinaryOp<"add", "Sum; integers wrap", Weft_Numbers,
    [HasDerivative, KeepsPartialSums]> {
  let extraClassDeclaration = Linear;
  let hasCanonicalizeMethod = 1;
}
def Weft_SubOp : Weft_BinaryOp<"sub", "Difference; integers wrap", Weft_Numbers,
    [HasDerivative, KeepsPartialSums]> {
  let extraClassDeclaration = Linear;
}
def Weft_MulOp : Weft_BinaryOp<"mul", "Product; integers wrap", Weft_Numbers,
    [HasDerivative, Bilinear]> {
  let hasFolder = 1;
}
def Weft_DivOp : Weft_BinaryOp<"div",
    "Quotient; integers round toward zero, and x / 0 has all bits set", Weft_Numbers> {
  let extraClassDeclaration = !strconcat(Weft_Costs<4>.declaration, LinearInFloats);
}
def Weft_RemOp : Weft_BinaryOp<"rem",
    "Remainder with the sign of `lhs`; for integers, x % 0 is x", Weft_Numbers> {
  let extraClassDeclaration = Weft_Costs<100>.declaration;
}
def Weft_PowOp : Weft_BinaryOp<"pow", "Power", Weft_Floats> {
  let extraClassDeclaration = Weft_Costs<100>.declaration;
}
def Weft_MaxOp : Weft_BinaryOp<"max", "The larger, or NaN if either is", Weft_Tensor>;
def Weft_MinOp : Weft_BinaryOp<"min", "The smaller, or NaN if either is", Weft_Tensor>;
def Weft_AndOp : Weft_BinaryOp<"and", "Bitwise and", Weft_Bits, []>;
def Weft_OrOp : Weft_BinaryOp<"or", "Bitwise or", Weft_Bits, []>;
def Weft_XorOp : Weft_BinaryOp<"xor", "Bitwise exclusive or", Weft_Bits, []>;
def Weft_ShlOp : Weft_BinaryOp<"shl",
    "Left shift; a count out of range shifts every bit out", Weft_Integers, []>;
def Weft_ShrOp : Weft_BinaryOp<"shr",
    "Right shift that keeps the sign; a count out of range shifts every bit out",
    Weft_Integers, []>;
def Weft_ThreefryOp : Weft_BinaryOp<"threefry",
    "Threefry-2x32 of the key `lhs` and the counter `rhs`, high word first",
    Weft_Keys, []> {
  let extraClassDeclaration = Weft_Costs<80>.declaration;
}

class Weft_BoolsLike<string from, string to> : TypesMatchWith<
    to # " holds bools in the shape of " # from, from, to,
    "::weft::ir::boolsLike($_self)">;

def Weft_CompareOp : Weft_PointwiseOp<"compare",
    "Comparison; with a NaN, only `ne` holds",
    [AllTypesMatch<["lhs", "rhs"]>, Weft_BoolsLike<"lhs", "result">]> {
  let description = [{
    ```mlir
    %r = weft.compare lt, %x, %y : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Predicate:$predicate, Weft_Tensor:$lhs, Weft_Tensor:$rhs);
  let results = (outs Weft_Bools:$result);
  let assemblyFormat = "$predicate `,` $lhs `,` $rhs attr-dict `:` type($lhs)";
}

def Weft_SelectOp : Weft_PointwiseOp<"select", "Picks between two values",
    [HasDerivative, AllTypesMatch<["on_true", "on_false", "result"]>,
     Weft_BoolsLike<"result", "condition">]> {
  let description = [{
    ```mlir
    %r = weft.select %p, %x, %y : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Bools:$condition, Weft_Tensor:$on_true,
                       Weft_Tensor:$on_false);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat =
      "$condition `,` $on_true `,` $on_false attr-dict `:` type($result)";
  let extraClassDeclaration = KeepsBits # Weft_LinearIn<"i > 0">.declaration;
  let hasFolder = 1;
}

def Weft_ConvertOp : Weft_PointwiseOp<"convert", "Changes the dtype",
    [HasDerivative, SameOperandsAndResultShape]> {
  let description = [{
    Floats round to nearest; to integers they truncate and saturate, and NaN
    gives 0. Integers wrap. Anything but zero is true. `promoted` marks a cast
    that the tracer added to mix two dtypes.

    ```mlir
    %r = weft.convert %x : tensor<4xf32> -> tensor<4xbf16>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, UnitAttr:$promoted);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = !strconcat("$operand (`promoted` $promoted^)?", OperandToResult);
  let hasFolder = 1;
  let extraClassDeclaration = LinearInFloats;
}

def Weft_BitcastOp : Weft_PointwiseOp<"bitcast",
    "Reads the same bits as another dtype of the same width",
    [SameOperandsAndResultShape]> {
  let description = [{
    ```mlir
    %r = weft.bitcast %x : tensor<4xf32> -> tensor<4xi32>
    ```
  }];
  let arguments = (ins Weft_Numbers:$operand);
  let results = (outs Weft_Numbers:$result);
  let assemblyFormat = !strconcat("$operand", OperandToResult);
  let extraClassDeclaration = KeepsBits;
  let hasVerifier = 1;
}
