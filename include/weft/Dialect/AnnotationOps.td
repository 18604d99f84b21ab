// Ops that steer differentiation and sharding.

include "weft/Dialect/OpBase.td"

class Weft_IdentityOp<string mnemonic, string text, list<Trait> traits,
                      Trait kind = Annotation>
    : Weft_Op<mnemonic, !listconcat([kind, SameOperandsAndResultType], traits)> {
  let summary = text;
  let arguments = (ins Weft_Tensor:$operand);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = "$operand attr-dict `:` type($result)";
}

def Weft_GradInputOp : Weft_IdentityOp<"grad_input",
    "Gives a value an identity to differentiate by", [HasDerivative, Batchable]> {
  let description = [{
    Two such ops of one value are independent variables.

    ```mlir
    %r = weft.grad_input %x : tensor<4xf32>
    ```
  }];
  let results = (outs Res<Weft_Tensor, "", [MemAlloc]>:$result);
}

def Weft_StopGradientOp : Weft_IdentityOp<"stop_gradient",
    "The operand, as a constant to `weft.grad`", [Pure, Batchable]> {
  let description = [{
    ```mlir
    %r = weft.stop_gradient %x : tensor<4xf32>
    ```
  }];
}

def Weft_NameOp : Weft_IdentityOp<"name",
    "Labels a value, for `weft.remat`, the checks and reports",
    [Pure, HasDerivative, Shardable, Batchable, KeepsPartialSums]> {
  let description = [{
    ```mlir
    %r = weft.name "hidden" %x : tensor<4xf32>
    ```
  }];
  let extraClassDeclaration = Linear;
  let arguments = (ins Weft_Tensor:$operand, StrAttr:$label);
  let assemblyFormat = "$label $operand attr-dict `:` type($result)";
}

def Weft_TapOp : Weft_IdentityOp<"tap",
    "Makes a `value`, or its `cotangent`, an extra result of the program",
    [HasDerivative, Batchable, MemoryEffects<[MemWrite]>]> {
  let description = [{
    ```mlir
    %r = weft.tap "hidden" value %x : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, StrAttr:$label, UnitAttr:$value,
                       UnitAttr:$cotangent);
  let assemblyFormat = [{
    $label (`value` $value^)? (`cotangent` $cotangent^)? $operand attr-dict
    `:` type($result)
  }];
}

def Weft_GradOp : Weft_Op<"grad", [Pure, Placeholder, AttrSizedOperandSegments,
    RangedTypesMatchWith<"each seed has its output's type", "outputs", "seeds",
                         "llvm::make_range($_self.begin(), $_self.end())">,
    RangedTypesMatchWith<"each gradient has its input's type", "inputs",
                         "gradients",
                         "llvm::make_range($_self.begin(), $_self.end())">]> {
  let summary = "The gradient of sum(outputs * seeds) by `inputs`";
  let description = [{
    It follows the ops that lead from `inputs` to `outputs`.

    ```mlir
    %v = weft.grad_input %x : tensor<4xf32>
    %e = weft.exp %v : tensor<4xf32>
    %r = weft.grad(%e) seeds(%y) by(%v) : (tensor<4xf32>) by(tensor<4xf32>)
    ```
  }];
  let arguments = (ins Variadic<Weft_Floats>:$outputs,
                       Variadic<Weft_Floats>:$seeds,
                       Variadic<Weft_Floats>:$inputs);
  let results = (outs Variadic<Weft_Floats>:$gradients);
  let assemblyFormat = [{
    `(` $outputs `)` `seeds` `(` $seeds `)` `by` `(` $inputs `)` attr-dict
    `:` `(` type($outputs) `)` `by` `(` type($inputs) `)`
  }];
}

def Weft_ConstraintOp : Weft_IdentityOp<"constraint",
    "Fixes the sharding of a value, and of its gradient",
    [Pure, HasDerivative, Shardable, HasBatching]> {
  let description = [{
    ```mlir
    %r = weft.constraint %m [-, x] : tensor<2x4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Sharding:$sharding);
  let assemblyFormat = "$operand custom<Bare>($sharding) attr-dict `:` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = Linear;
}

def Weft_PinOp : Weft_IdentityOp<"pin",
    "Splits the dimension `dim` over `axes`, or no dimension if that is -1",
    [Pure, HasDerivative, Shardable, HasBatching]> {
  let description = [{
    The other axes of the mesh propagate through it.

    ```mlir
    %r = weft.pin %m x dim 0 : tensor<2x4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Axes:$axes, Weft_Dim:$dim);
  let assemblyFormat = "$operand custom<Bare>($axes) `dim` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = Linear;
}

def Weft_ShardLikeOp : Weft_Op<"shard_like",
    [Pure, Annotation, HasDerivative, Shardable, Batchable,
     AllTypesMatch<["operand", "result"]>,
     AllShapesMatch<["operand", "model"]>]> {
  let summary = "The operand, sharded however `model` is";
  let description = [{
    ```mlir
    %r = weft.shard_like %x, %y : tensor<4xf32>, tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Tensor:$model);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat =
      "$operand `,` $model attr-dict `:` type($operand) `,` type($model)";
  let extraClassDeclaration = LinearInFirst;
}

def Weft_ReshardOp : Weft_IdentityOp<"reshard",
    "Moves a value to the sharding in its `weft.sharding`", [], Placeholder> {
  let description = [{
    ```mlir
    %r = weft.reshard %x {weft.sharding = [#weft.sharding<[x]>]} : tensor<4xf32>
    ```
  }];
  // Copies that are made twice on purpose must not be merged.
  let results = (outs Res<Weft_Tensor, "", [MemAlloc]>:$result);
}
