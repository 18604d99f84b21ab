// Ops that combine many elements into one.

include "weft/Dialect/OpBase.td"

def Weft_ReduceOp : Weft_Op<"reduce",
    [Pure, HasDerivative, HasRule<>, HasBatching,
     SameOperandsAndResultElementType]> {
  let summary = "Combines along `dims`, which rise";
  let description = "16-bit floats are accumulated in f32.";
  let arguments = (ins Weft_Combiner:$combiner, Weft_Tensor:$operand,
                       DenseI64ArrayAttr:$dims);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = !strconcat("custom<Bare>($combiner) $operand `dims` $dims", OperandToResult);
  let extraClassDeclaration =
      "bool isLinear() { return getCombiner() == Combiner::Sum; }";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Weft_DotOp : Weft_Op<"dot",
    [Pure, HasDerivative, HasRule<>, HasBatching,
     AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A sum of products, as in `\"bik,kj->bij\"`";
  let description = [{
    Each letter names a dimension of at least two of the three tensors, and
    those that the result lacks are summed. 16-bit floats give an f32 result.
  }];
  let arguments = (ins StrAttr:$signature, Weft_Numbers:$lhs, Weft_Numbers:$rhs);
  let results = (outs Weft_Numbers:$result);
  let assemblyFormat = !strconcat("$signature $lhs `,` $rhs", FunctionalType);
  let extraClassDeclaration = [{
    DotLabels labels() { return DotLabels::split(getSignature()); }
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

defvar AttentionFormat = !strconcat(
    "operands `scale` $scale (`causal` $causal^)?", FunctionalType);

def Weft_AttentionOp : Weft_Op<"attention",
    [Pure, HasDerivative, HasRule<>, HasBatching,
     AllTypesMatch<["q", "out"]>,
     AllTypesMatch<["k", "v"]>]> {
  let summary = "softmax(scale * q k^T) v, without storing the scores";
  let description = [{
    `q` and `out` are [batch, queries, heads, size]; `k` and `v` are [batch,
    keys, keyHeads, size]. Consecutive heads share a key head. `lse` is the
    logsumexp of each query's scores, in at least f32. If `causal`, query i sees
    keys 0 to i.
  }];
  let arguments = (ins Weft_Floats:$q, Weft_Floats:$k, Weft_Floats:$v,
                       F64Attr:$scale, UnitAttr:$causal);
  let results = (outs Weft_Floats:$out, Weft_Floats:$lse);
  let assemblyFormat = AttentionFormat;
  let hasVerifier = 1;
}

def Weft_AttentionGradOp : Weft_Op<"attention_grad",
    [Pure, HasRule<>, AllTypesMatch<["q", "d_out", "dq"]>,
     AllTypesMatch<["k", "v", "dk", "dv"]>, AllTypesMatch<["lse", "delta"]>]> {
  let summary = "The derivative of `weft.attention`";
  let description = [{
    With P = exp(scores - lse), the gradient of the scores is
    P * (d_out v^T - delta).
  }];
  let arguments = (ins Weft_Floats:$q, Weft_Floats:$k, Weft_Floats:$v,
                       Weft_Floats:$d_out, Weft_Floats:$lse, Weft_Floats:$delta,
                       F64Attr:$scale, UnitAttr:$causal);
  let results = (outs Weft_Floats:$dq, Weft_Floats:$dk, Weft_Floats:$dv);
  let assemblyFormat = AttentionFormat;
  let hasVerifier = 1;
}
