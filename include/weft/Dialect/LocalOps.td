// Ops of the program that each device runs, and of `weft.per_device`.

include "mlir/Interfaces/ControlFlowInterfaces.td"
include "weft/Dialect/ControlOps.td"

def Weft_AxisIndexOp : Weft_Op<"axis_index", [Pure, HasBatching, HasCost]> {
  let summary = "This device's position along `axes`";
  let description = [{
    ```mlir
    %r = weft.axis_index x : tensor<i32>
    ```
  }];
  let arguments = (ins Weft_Axes:$axes);
  let results = (outs 0DTensorOf<[I32]>:$result);
  let assemblyFormat = "custom<Bare>($axes) attr-dict `:` type($result)";
  let hasVerifier = 1;
  let extraClassDefinition = Weft_CostFacts</*isHeavy=*/false, "None">.definition;
}

def Weft_DynamicSliceOp : Weft_Op<"dynamic_slice",
    [Pure, HasDerivative, HasRule<["localize", "needsOffset"]>, HasElements, HasBatching,
     AllElementTypesMatch<["operand", "result"]>]> {
  let summary = "The elements from `start` on along `dim`; zeros out of range";
  let description = [{
    ```mlir
    %r = weft.dynamic_slice %x[%i] dim 0 : (tensor<4xf32>, tensor<i32>) -> tensor<2xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, 0DTensorOf<[I32]>:$start,
                       Weft_Dim:$dim);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = !strconcat("$operand `[` $start `]` `dim` $dim", FunctionalType);
  let hasVerifier = 1;
  let extraClassDeclaration = LinearInFirst;
}

// Allocating keeps a weight that is gathered twice, to save memory in between,
// from being gathered once.
class Weft_CollectiveOp<string mnemonic, string kind, string text, dag more,
                        string before, string after>
    : Weft_Op<mnemonic, [Collective, HasBatching, SameOperandsAndResultElementType]> {
  let summary = text;
  let arguments = !con((ins Weft_Tensor:$operand, Weft_Axes:$axes), more);
  let results = (outs Res<Weft_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = !strconcat(
      before # " $operand `over` custom<Bare>($axes) " # after, OperandToResult);
  let hasVerifier = 1;
  let extraClassDeclaration =
      "CollectiveKind kind() { return CollectiveKind::" # kind # "; }";
}

def Weft_AllGatherOp : Weft_CollectiveOp<"all_gather", "AllGather",
    "Joins the operands of the devices along `axes`",
    (ins Weft_Dim:$join), "", "`join` $join"> {
  let description = [{
    ```mlir
    %r = weft.all_gather %x over x join 0 : tensor<4xf32> -> tensor<8xf32>
    ```
  }];
}

def Weft_AllReduceOp : Weft_CollectiveOp<"all_reduce", "AllReduce",
    "Combines the operands of the devices along `axes`",
    (ins Weft_Combiner:$combiner), "custom<Bare>($combiner)", ""> {
  let description = [{
    ```mlir
    %r = weft.all_reduce sum %x over x : tensor<4xf32> -> tensor<4xf32>
    ```
  }];
}

def Weft_ReduceScatterOp : Weft_CollectiveOp<"reduce_scatter", "ReduceScatter",
    "An all-reduce of which each device keeps its slice",
    (ins Weft_Combiner:$combiner, Weft_Dim:$split), "custom<Bare>($combiner)",
    "`split` $split"> {
  let description = [{
    ```mlir
    %r = weft.reduce_scatter sum %x over x split 0 : tensor<4xf32> -> tensor<2xf32>
    ```
  }];
}

def Weft_AllToAllOp : Weft_CollectiveOp<"all_to_all", "AllToAll",
    "Sends slice i to position i along `axes`, and joins what arrives",
    (ins Weft_Dim:$split, Weft_Dim:$join), "", "`split` $split `join` $join"> {
  let description = [{
    ```mlir
    %r = weft.all_to_all %m over x split 1 join 0 : tensor<2x4xf32> -> tensor<4x2xf32>
    ```
  }];
}

def Weft_PermuteOp : Weft_CollectiveOp<"permute", "Permute",
    "Position i along `target` gets the operand of position `sources[i]`, or i, along `axes`",
    (ins Weft_Axes:$target, OptionalAttr<DenseI64ArrayAttr>:$sources), "",
    "`to` custom<Bare>($target) (`sources` $sources^)?"> {
  let description = [{
    ```mlir
    %r = weft.permute %x over x to x sources [1, 0] : tensor<4xf32> -> tensor<4xf32>
    ```
  }];
}

// One step on a device. Its body takes the inputs, and defines the results in plain ops.
class Weft_KernelOp<string mnemonic, string text, bit isHeavy>
    : Weft_Op<mnemonic, [Pure, Kernel, HasCost, IsolatedFromAbove,
                         SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = text;
  let arguments = (ins Variadic<Weft_Tensor>:$inputs);
  let results = (outs Variadic<Weft_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = !strconcat("`(` $inputs `)`", FunctionalType, " $region");
  let hasRegionVerifier = 1;
  let extraClassDefinition = Weft_CostFacts<isHeavy, "Fixed">.definition #
      "Work $cppClass::work() { return workOfBody(*this); }";
}

def Weft_FusionOp : Weft_KernelOp<"fusion", "Ops that run as one kernel", /*isHeavy=*/false> {
  let description = [{
    Only the yielded values are stored; the others are computed where they are
    needed. A reduction must be yielded, and a scatter must be the only result.

    ```mlir
    %r = weft.fusion(%x) : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%in: tensor<4xf32>):
      %negated = weft.neg %in : tensor<4xf32>
      %e = weft.exp %negated : tensor<4xf32>
      weft.yield %e : tensor<4xf32>
    }
    ```
  }];
}

def Weft_FusionGroupOp : Weft_KernelOp<"fusion_group",
    "Fusions that do not depend on each other, in one launch", /*isHeavy=*/false> {
  let description = [{
    ```mlir
    %r:2 = weft.fusion_group(%x, %s)
        : (tensor<4xf32>, tensor<f32>) -> (tensor<4xf32>, tensor<f32>) {
    ^bb0(%a: tensor<4xf32>, %b: tensor<f32>):
      %neg = weft.fusion(%a) : (tensor<4xf32>) -> tensor<4xf32> {
      ^bb0(%in: tensor<4xf32>):
        %out = weft.neg %in : tensor<4xf32>
        weft.yield %out : tensor<4xf32>
      }
      %exp = weft.fusion(%b) : (tensor<f32>) -> tensor<f32> {
      ^bb0(%in: tensor<f32>):
        %out = weft.exp %in : tensor<f32>
        weft.yield %out : tensor<f32>
      }
      weft.yield %neg, %exp : tensor<4xf32>, tensor<f32>
    }
    ```
  }];
}

def Weft_MatmulOp : Weft_KernelOp<"matmul", "A dot with its epilogue", /*isHeavy=*/true> {
  let description = [{
    The body starts with a `weft.dot` of the first two inputs. The ops after it run on
    each tile of the product before that leaves the chip, so only the yielded values
    reach memory.

    ```mlir
    %r = weft.matmul(%m, %m) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x2xf32> {
    ^bb0(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>):
      %product = weft.dot "ik,jk->ij" %a, %b
          : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x2xf32>
      %out = weft.tanh %product : tensor<2x2xf32>
      weft.yield %out : tensor<2x2xf32>
    }
    ```
  }];
}

def Weft_FusedAttentionOp : Weft_KernelOp<"fused_attention",
    "Attention or its gradient, with the slices, joins and row sums around it", /*isHeavy=*/true> {
  let description = [{
    ```mlir
    %r:2 = weft.fused_attention(%q, %k, %k)
        : (tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>)
        -> (tensor<1x4x2x8xf32>, tensor<1x4x2xf32>) {
    ^bb0(%a: tensor<1x4x2x8xf32>, %b: tensor<1x4x2x8xf32>, %c: tensor<1x4x2x8xf32>):
      %out, %l = weft.attention %a, %b, %c scale 1.0
          : (tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>)
          -> (tensor<1x4x2x8xf32>, tensor<1x4x2xf32>)
      weft.yield %out, %l : tensor<1x4x2x8xf32>, tensor<1x4x2xf32>
    }
    ```
  }];
}

def Weft_CopyOp : Weft_Op<"copy", [HasCost, SameOperandsAndResultType]> {
  let summary = "The operand in a buffer of its own";
  let description = [{
    ```mlir
    %r = weft.copy %x : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand);
  let results = (outs Res<Weft_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "$operand attr-dict `:` type($result)";
  let extraClassDefinition = Weft_CostFacts</*isHeavy=*/false, "None">.definition;
}
