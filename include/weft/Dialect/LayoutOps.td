// Ops that make or move elements without arithmetic.

include "weft/Dialect/OpBase.td"

def Weft_ConstantOp : Weft_Op<"constant",
    [Pure, ConstantLike, HasRule<["localize"]>, HasElements,
     AllTypesMatch<["value", "result"]>]> {
  let summary = "A tensor known at compile time";
  let description = [{
    ```mlir
    %r = weft.constant dense<[1.0, 2.0]> : tensor<2xf32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let extraClassDeclaration = "bool isSplat() { return getValue().isSplat(); }";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Weft_IotaOp : Weft_Op<"iota",
    [Pure, HasRule<["localize", "needsOffset"]>, HasElements]> {
  let summary = "Each element's index along `dim`";
  let description = [{
    ```mlir
    %r = weft.iota dim 1 : tensor<2x4xi32>
    ```
  }];
  let arguments = (ins Weft_Dim:$dim);
  let results = (outs Weft_Indices:$result);
  let assemblyFormat = "`dim` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class Weft_LayoutOp<string mnemonic, string text, list<string> methods = ["localize"],
                    list<Trait> traits = []>
    : Weft_Op<mnemonic, !listconcat(
          [Pure, HasDerivative, HasRule<methods>, HasElements, HasBatching,
           SameOperandsAndResultElementType], traits)> {
  let summary = text;
  let results = (outs Weft_Tensor:$result);
  let hasVerifier = 1;
  let hasFolder = 1;
  let extraClassDeclaration = Linear;
}

def Weft_BroadcastOp : Weft_LayoutOp<"broadcast", "Repeats along new dimensions", []> {
  let description = [{
    Dimension i of the operand becomes `dims[i]`; `dims` rises.

    ```mlir
    %r = weft.broadcast %x dims [1] : tensor<4xf32> -> tensor<2x4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, DenseI64ArrayAttr:$dims);
  let assemblyFormat = !strconcat("$operand `dims` $dims", OperandToResult);
}

def Weft_ReshapeOp : Weft_LayoutOp<"reshape", "The same elements in another shape",
    ["localize", "secondRule"], [ViewLike, KeepsPartialSums]> {
  let description = [{
    ```mlir
    %r = weft.reshape %m : tensor<2x4xf32> -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand);
  let assemblyFormat = !strconcat("$operand", OperandToResult);
}

def Weft_TransposeOp : Weft_LayoutOp<"transpose", "Reorders dimensions", [],
    [KeepsPartialSums]> {
  let description = [{
    Dimension i of the result is `dims[i]` of the operand.

    ```mlir
    %r = weft.transpose %m dims [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, DenseI64ArrayAttr:$dims);
  let assemblyFormat = !strconcat("$operand `dims` $dims", OperandToResult);
  let hasCanonicalizeMethod = 1;
}

def Weft_SliceOp : Weft_LayoutOp<"slice", "Evenly spaced elements"> {
  let description = [{
    `result[i] = operand[start + i * stride]`.

    ```mlir
    %r = weft.slice %x start [1] stride [2] : tensor<4xf32> -> tensor<2xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, DenseI64ArrayAttr:$start,
                       DenseI64ArrayAttr:$stride);
  let assemblyFormat = !strconcat("$operand `start` $start `stride` $stride", OperandToResult);
}

def Weft_PadOp : Weft_LayoutOp<"pad", "The inverse of a slice"> {
  let description = [{
    `result[start + i * stride] = operand[i]`, and the scalar `fill` elsewhere.

    ```mlir
    %r = weft.pad %x, %s start [1] stride [1] : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Tensor:$fill,
                       DenseI64ArrayAttr:$start, DenseI64ArrayAttr:$stride);
  let assemblyFormat = !strconcat(
      "$operand `,` $fill `start` $start `stride` $stride", FunctionalType);
}

def Weft_ConcatenateOp : Weft_LayoutOp<"concatenate", "Joins along `dim`"> {
  let description = [{
    ```mlir
    %r = weft.concatenate %x, %y dim 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$parts, Weft_Dim:$dim);
  let assemblyFormat = !strconcat("$parts `dim` $dim", FunctionalType);
}

def Weft_ReverseOp : Weft_LayoutOp<"reverse", "The elements along `dim`, last first"> {
  let description = [{
    ```mlir
    %r = weft.reverse %x dim 0 : tensor<4xf32> -> tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Dim:$dim);
  let assemblyFormat = !strconcat("$operand `dim` $dim", OperandToResult);
}

def Weft_ReorderOp : Weft_Op<"reorder",
    [Pure, Placeholder, HasDerivative, HasRule<["localize"]>, HasBatching,
     SameOperandsAndResultType]> {
  let summary = "Slice i along `dim` is the operand's slice `order[i]`";
  let description = [{
    Where each device has one slice, it becomes a `weft.permute`.

    ```mlir
    %r = weft.reorder %x dim 0 order [1, 2, 3, 0] : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Dim:$dim, DenseI64ArrayAttr:$order);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = "$operand `dim` $dim `order` $order attr-dict `:` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = Linear;
}

def Weft_GatherOp : Weft_Op<"gather",
    [Pure, HasDerivative, HasRule<["localize", "needsOffset"]>, HasBatching, HasElements,
     AllElementTypesMatch<["operand", "result"]>]> {
  let summary = "Looks elements up by index";
  let description = [{
    `indices[i]` picks along the operand's dimension `dims[i]`; all have one
    shape. Their dimension j runs along the operand's dimension `batch[j]`. The
    result has their shape, followed by the operand's other dimensions. An
    index out of range gives zero.

    ```mlir
    %r = weft.gather %x[%n] dims [0] batch [] : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Variadic<Weft_Indices>:$indices,
                       DenseI64ArrayAttr:$dims, DenseI64ArrayAttr:$batch);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = !strconcat(
      "$operand `[` $indices `]` `dims` $dims `batch` $batch", FunctionalType);
  let hasVerifier = 1;
  let extraClassDeclaration = LinearInFirst;
}

def Weft_ScatterOp : Weft_Op<"scatter",
    [Pure, HasDerivative, HasRule<["localize", "needsOffset"]>, HasBatching, HasCost,
     AllTypesMatch<["operand", "result"]>,
     AllElementTypesMatch<["operand", "updates"]>]> {
  let summary = "Combines `updates` into the places that a gather would read";
  let description = [{
    Updates apply in row-major order, and those out of range are dropped.

    ```mlir
    %r = weft.scatter sum %y into %x[%n] dims [0] batch []
        : (tensor<4xf32>, tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Combiner:$combiner, Weft_Tensor:$operand,
                       Weft_Tensor:$updates, Variadic<Weft_Indices>:$indices,
                       DenseI64ArrayAttr:$dims, DenseI64ArrayAttr:$batch);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = !strconcat([{
    custom<Bare>($combiner) $updates `into` $operand `[` $indices `]`
    `dims` $dims `batch` $batch}], FunctionalType);
  let hasVerifier = 1;
  let extraClassDeclaration =
      Weft_LinearIn<"i < 2 && getCombiner() == Combiner::Sum">.declaration;
  let extraClassDefinition = Weft_CostFacts</*isHeavy=*/false, "Open">.definition;
}
