// Ops of the program that each device runs, and of `weft.per_device`.

include "mlir/Interfaces/ControlFlowInterfaces.td"
include "weft/Dialect/ControlOps.td"

def Weft_AxisIndexOp : Weft_Op<"axis_index", [Pure, HasBatching]> {
  let summary = "This device's position along `axes`";
  let arguments = (ins Weft_Axes:$axes);
  let results = (outs 0DTensorOf<[I32]>:$result);
  let assemblyFormat = "custom<Bare>($axes) attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Weft_DynamicSliceOp : Weft_Op<"dynamic_slice",
    [Pure, HasDerivative, HasRule<["localize"]>, HasElements, HasBatching,
     AllElementTypesMatch<["operand", "result"]>]> {
  let summary = "The elements from `start` on along `dim`; zeros out of range";
  let arguments = (ins Weft_Tensor:$operand, 0DTensorOf<[I32]>:$start,
                       Weft_Dim:$dim);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = !strconcat("$operand `[` $start `]` `dim` $dim", FunctionalType);
  let hasVerifier = 1;
}

// Allocating keeps a weight that is gathered twice, to save memory in between,
// from being gathered once.
class Weft_CollectiveOp<string mnemonic, string text, dag more, string before,
                        string after>
    : Weft_Op<mnemonic, [HasBatching, SameOperandsAndResultElementType]> {
  let summary = text;
  let arguments = !con((ins Weft_Tensor:$operand, Weft_Axes:$axes), more);
  let results = (outs Res<Weft_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = !strconcat(
      before # " $operand `over` custom<Bare>($axes) " # after, OperandToResult);
  let hasVerifier = 1;
}

def Weft_AllGatherOp : Weft_CollectiveOp<"all_gather",
    "Joins the operands of the devices along `axes`",
    (ins Weft_Dim:$join), "", "`join` $join">;
def Weft_AllReduceOp : Weft_CollectiveOp<"all_reduce",
    "Combines the operands of the devices along `axes`",
    (ins Weft_Combiner:$combiner), "custom<Bare>($combiner)", "">;
def Weft_ReduceScatterOp : Weft_CollectiveOp<"reduce_scatter",
    "An all-reduce of which each device keeps its slice",
    (ins Weft_Combiner:$combiner, Weft_Dim:$split), "custom<Bare>($combiner)",
    "`split` $split">;
def Weft_AllToAllOp : Weft_CollectiveOp<"all_to_all",
    "Sends slice i to position i along `axes`, and joins what arrives",
    (ins Weft_Dim:$split, Weft_Dim:$join), "", "`split` $split `join` $join">;
def Weft_PermuteOp : Weft_CollectiveOp<"permute",
    "Position i along `target` gets the operand of position `sources[i]`, or i, along `axes`",
    (ins Weft_Axes:$target, OptionalAttr<DenseI64ArrayAttr>:$sources), "",
    "`to` custom<Bare>($target) (`sources` $sources^)?">;

// One step on a device. Its body takes the inputs, and defines the results in plain ops.
class Weft_KernelOp<string mnemonic, string text>
    : Weft_Op<mnemonic, [Pure, IsolatedFromAbove, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = text;
  let arguments = (ins Variadic<Weft_Tensor>:$inputs);
  let results = (outs Variadic<Weft_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = !strconcat("`(` $inputs `)`", FunctionalType, " $region");
  let hasRegionVerifier = 1;
}

def Weft_FusionOp : Weft_KernelOp<"fusion", "Ops that run as one kernel"> {
  let description = [{
    Only the yielded values are stored; the others are computed where they are
    needed. A reduction must be yielded, and a scatter must be the only result.
  }];
}

def Weft_FusionGroupOp : Weft_KernelOp<"fusion_group",
    "Fusions that do not depend on each other, in one launch">;

def Weft_MatmulOp : Weft_KernelOp<"matmul", "A dot with its epilogue"> {
  let description = [{
    The body starts with a `weft.dot` of the first two inputs. The ops after it run on
    each tile of the product before that leaves the chip, so only the yielded values
    reach memory.
  }];
}

def Weft_FusedAttentionOp : Weft_KernelOp<"fused_attention",
    "Attention or its gradient, with the slices, joins and row sums around it">;

def Weft_CopyOp : Weft_Op<"copy", [SameOperandsAndResultType]> {
  let summary = "The operand in a buffer of its own";
  let arguments = (ins Weft_Tensor:$operand);
  let results = (outs Res<Weft_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "$operand attr-dict `:` type($result)";
}
