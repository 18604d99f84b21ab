// The passes, in the order that they run.

include "mlir/Pass/PassBase.td"

class Weft_Pass<string flag> : Pass<"weft-" # flag, "::mlir::ModuleOp"> {
  let dependentDialects = ["::weft::ir::WeftDialect"];
}

def NumberOps : Weft_Pass<"number-ops"> {
  let summary = "In a pipeline, note each op's place in the traced order";
  let description = [{
    The number joins the op's location, so that its gradient has it too. Each
    `weft.end_stage` is checked and removed. An annotation that uses the
    pipeline's axis is refused.
  }];
}

def CheckDivisibility : Weft_Pass<"check-divisibility"> {
  let summary = "Refuse annotations that do not divide their dimension";
  let description = [{
    Reports every uneven argument, result and constraint that is not marked
    `padded`, with the ways out.
  }];
  let options = [Option<"pad", "pad", "bool", "false",
                        "Allow every annotation to be uneven">];
}

def CheckBranches : Weft_Pass<"check-branches"> {
  let summary = "Refuse branches whose results differ in paths, shapes or dtypes";
  let description = "A dtype is traced back to the op that promoted it.";
}

def CheckCarries : Weft_Pass<"check-carries"> {
  let summary = "Refuse a loop whose body changes the type of a carry";
}

def CheckBarriers : Weft_Pass<"check-barriers"> {
  let summary = "Refuse a barrier with a result that differs from its own operand";
}

def CheckAccumulators : Weft_Pass<"check-accumulators"> {
  let summary = "Warn of running sums, averages and gradient sums in 16 bits";
}

def ExpandPerDevice : Weft_Pass<"expand-per-device"> {
  let summary = "Check each `weft.per_device`, and replace it with global ops";
  let description = [{
    It refuses a result that is wrongly declared replicated, and a collective under
    a branch or loop that devices may not agree on.
  }];
}

def RoundActivations : Weft_Pass<"round-activations"> {
  let summary = "Under `weft.round_activations`, round what 16-bit dots give and add";
  let description = [{
    A product that would stay f32, such as logits, is rounded to its operands' dtype
    and widened again. So is the f32 bias of one that is rounded anyway, as cuBLASLt
    takes no other. No type changes.
  }];
}

def Autodiff : Weft_Pass<"autodiff"> {
  let summary = "Replace each `weft.grad` and `weft.map` with plain ops";
  let description = [{
    Cotangents of 16-bit values are summed in f32. Each gradient is sharded
    like its input. Under `weft.round_activations`, the cotangent of a 16-bit
    activation is rounded once it is complete.
  }];
}

def Simplify : Weft_Pass<"simplify"> {
  let summary = "Fold, merge and remove ops";
}

def LiftTaps : Weft_Pass<"lift-taps"> {
  let summary = "Turn each `weft.tap` into a result of the function";
}

def Microbatch : Weft_Pass<"microbatch"> {
  let summary = "Loop over as many parts of the batch as `weft.microbatches` says";
  let description = [{
    Sums over the batch become accumulators of at least f32. A step that feeds such a
    sum back to its examples is refused.
  }];
}

def WatchFinite : Weft_Pass<"watch-finite"> {
  let summary = "Under `weft.check_finite`, find the first op to make a NaN or infinity";
  let description = [{
    A last result gives its place in that result's `weft.origin`, or -1.
  }];
}

def PropagateShardings : Weft_Pass<"propagate-shardings"> {
  let summary = "Give every value a sharding";
  let description = [{
    Annotations spread forward and backward through the ops' factor rules.
    Where they conflict, batch dimensions keep their axes, and then the choice
    that moves the fewest bytes wins. Arguments, results and named values record
    the op that chose theirs.
  }];
}

def InsertReshards : Weft_Pass<"insert-reshards"> {
  let summary = "Make every op runnable on the shards of its operands";
  let description = [{
    Partial sums pass through linear ops, so that several share a collective.
    A weight is gathered just before each use, so that the copy is short-lived.
    Gathering anything else that is large draws a warning.
  }];
}

def Partition : Weft_Pass<"partition"> {
  let summary = "Turn the global program into the one each device runs";
  let description = [{
    Types become local and reshards become collectives. Padding is masked
    wherever it would be combined into real elements.
  }];
}

defvar Weft_Topology = Option<"topology", "topology", "std::string", "\"\"",
                              "The machine to weigh costs for, by name or as JSON">;

def AssignStages : Weft_Pass<"assign-stages"> {
  let summary = "In a pipeline, choose the stage of every argument, result and op";
  let description = [{
    The model is cut where it is marked, or else where the stages balance. A scan
    over layers is cut with its stacks, and a sum that several stages add to gets
    an accumulator on each. An op without a `weft.segment` runs where it is needed.
  }];
  let options = [Weft_Topology,
                 Option<"memory", "memory", "int64_t", "0", "The bytes that a device has">];
}

def OptimizeAccumulators : Weft_Pass<"optimize-accumulators"> {
  let summary = "Reduce a loop's sums once, after it, and add stacks in place";
}

def SplitStages : Weft_Pass<"split-stages"> {
  let summary = "Give each stage of a pipeline a function of its own";
  let description = "A value from another stage is computed again or sent, whichever is cheaper.";
  let options = [Weft_Topology];
}

def SetTarget : Weft_Pass<"set-target"> {
  let summary = "Give the module the `weft.target` that the later passes lower it for";
  let description = [{
    A target that the module already has is kept, if it is of the same kind. Lowering
    has no use for `weft.phase` and `weft.position`, which would only keep equal
    kernels apart, so they are removed.
  }];
  let options = [Option<"gpu", "gpu", "bool", "false", "A GPU, rather than a CPU">];
}

def ChunkLogits : Weft_Pass<"chunk-logits"> {
  let summary = "Run a loss in chunks of tokens, so that its logits never exist whole";
  let description = [{
    Needs a device's program. Logits are a product whose rows go through a softmax.
    Each chunk runs from that dot to the dots of its gradient, and nothing is computed
    twice. Sums over the tokens are added up in at least f32. A loss that needs all
    tokens first is left alone.

    A chunk has `weft.chunk_tokens` tokens, and a warning says if it cannot. Without
    that attribute, logits of over a GiB are cut into the fewest even chunks within
    that size. There are at most 64. A scatter that adds one number to each row, as in
    JAX's gradient of the loss, becomes a select.
  }];
}

def LegalizeDots : Weft_Pass<"legalize-dots"> {
  let summary = "Turn each dot into one that the matmul library can run";
  let description = [{
    Operands are transposed only where strides cannot express their layout. f16
    is widened; f64, integer and degenerate dots become products and sums.
  }];
}

def MergeDots : Weft_Pass<"merge-dots"> {
  let summary = "Merge dots that share an operand, and dots that are added up";
  let description = [{
    `x A` and `x B` become slices of `x [A B]`, with their biases and casts, and
    `a A + b B` becomes one dot with a longer depth. Only neighbours merge, and only
    if that saves more bytes than joining their operands takes.
  }];
}

def PadDots : Weft_Pass<"pad-dots"> {
  let summary = "Pad the odd sizes of 16-bit matmuls on GPUs";
  let description = [{
    Needs legal dots. The rows of their operands and results grow with zeros to a
    multiple of 8 elements, or of 64 if that adds at most 1%. The padding goes on through
    the ops that follow, and is masked where it would meet real elements. A dot stays as
    it is if it is tiny, or if a copy of a tensor would cost more than it saves.
  }];
}

def LegalizeCollectives : Weft_Pass<"legalize-collectives"> {
  let summary = "Turn each collective into one that NCCL can run";
  let description = [{
    Each rank's part becomes one block of memory. Bools and 16-bit integers are
    widened to be reduced, and the min or max of floats is taken of integers in
    the same order, so that a NaN wins.
  }];
}

def CombineCollectives : Weft_Pass<"combine-collectives"> {
  let summary = "Send small collectives of one kind, axes and dtype as one";
}

def OrderReductions : Weft_Pass<"order-reductions"> {
  let summary = "Fix the order of the float sums that replicas must agree on";
  let description = [{
    A reduction that another group of devices also does becomes an exchange and a
    local sum.
  }];
  let options = [Option<"all", "all", "bool", "false", "Fix the order of every sum">];
}

def FuseAttention : Weft_Pass<"fuse-attention"> {
  let summary = "Let attention read and write merged buffers, and sum its own rows";
  let description = [{
    It needs a device's program that `--weft-fuse` has not seen. Attention becomes a
    `weft.fused_attention` if it can take in any of these:

    - The slices that q, k and v are, if they are runs of columns in one value that
      only attention uses, and that the runs cover.
    - The concatenation of dq, dk and dv, or of two of them, if it is their only use.
      A sum of zero-padded terms, as the gradient of slices is, counts as one.
    - The row sums of `d_out * out`, if they are the whole of `delta`.
  }];
}

def FormMatmuls : Weft_Pass<"form-matmuls"> {
  let summary = "Turn each dot into a `weft.matmul` that finishes its own work";
  let description = [{
    It needs legal dots. The epilogue takes the ops that need one column of the
    product, or a pair as in rotary embeddings and gated MLPs. It stores the fewest
    bytes from which later kernels can go on. A sum of all elements leaves it as
    partial sums, and on a GPU so do an operand's sums over the depth.
  }];
}

def SplitReductions : Weft_Pass<"split-reductions"> {
  let summary = "Do long reductions in two levels";
  let description = [{
    That gives threads work to share, and keeps sums accurate. On a GPU, a sum of
    columns beside a reduction of rows is cut into the blocks that `hold-rows` needs.
  }];
}

def Fuse : Weft_Pass<"fuse"> {
  let summary = "Group memory-bound ops into kernels";
  let description = [{
    Cheap values are recomputed rather than stored. Stored values that share
    rows or inputs share a kernel.
  }];
}

def HoldRows : Weft_Pass<"hold-rows"> {
  let summary = "Use the rows that a GPU's kernel holds in registers";
  let description = [{
    Needs fusions. One that reduces rows takes over the partial column sums whose
    terms it holds, and no longer stores values that only it reads.
  }];
}

def GroupFusions : Weft_Pass<"group-fusions"> {
  let summary = "Give fusions that do not depend on each other one launch on a GPU";
  let description = [{
    Needs the final order of all other ops, and keeps it. No fusion crosses a loop, a
    branch or an exchange between stages, and none waits for a collective earlier than
    it did. The most memory that is live at once grows by at most 1/128, or 64 KiB.
  }];
}

def OverlapCollectives : Weft_Pass<"overlap-collectives"> {
  let summary = "Start collectives early and use them late, to hide behind matmuls";
}

def AttachPrologues : Weft_Pass<"attach-prologues"> {
  let summary = "Leave the cast of an f32 argument to the bf16 matmuls that read it";
  let description = [{
    A CPU's matmul copies its operands anyway, and can round them on the way. The
    cast's fusion is marked `weft.prologue`, and gets neither a step nor memory.
  }];
}

def AssignBuffers : Weft_Pass<"assign-buffers"> {
  let summary = "Give every value its place in memory";
  let description = [{
    Kernels overwrite operands that they use last, outputs overwrite donated
    inputs, and temporaries whose lives do not overlap share the arena.
  }];
}
