// Ops that cut a program into the stages of a pipeline, and join those up.

include "weft/Dialect/OpBase.td"

class Weft_StageOp<string mnemonic, string text, Trait kind = StageExchange>
    : Weft_Op<mnemonic, [kind, MemoryEffects<[MemWrite]>]> {
  let summary = text;
}

def Weft_EndStageOp : Weft_StageOp<"end_stage", "Marks a place where a stage may end",
    Placeholder> {
  let description = [{
    In a scan, it marks the places after so many `iterations`, or after every iteration.

    ```mlir
    weft.end_stage
    ```
  }];
  let arguments = (ins DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$iterations);
  let assemblyFormat = "(`after` $iterations^)? attr-dict";
}

def Weft_SendOp : Weft_StageOp<"send", "Hands a value to the same device of another stage"> {
  let description = [{
    ```mlir
    weft.send %x to 1 : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Tensor:$operand, Weft_Dim:$stage);
  let assemblyFormat = "$operand `to` $stage attr-dict `:` type($operand)";
  let hasVerifier = 1;
}

def Weft_ReceiveOp : Weft_StageOp<"receive", "What the next `weft.send` of another stage hands over"> {
  let description = [{
    `batch_dims` has a bit for each dimension that runs over examples.

    ```mlir
    %r = weft.receive from 1 : tensor<4xf32>
    ```
  }];
  let arguments = (ins Weft_Dim:$stage, DefaultValuedAttr<Weft_Dim, "0">:$batch_dims);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = "`from` $stage attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Weft_StageTransferOp : Weft_StageOp<"stage_transfer", "Ends a segment of a microbatch, and starts the stage's next"> {
  let description = [{
    The operands go on to the segment after the one that ends. The results come
    from the one before `segment`. The schedule may run other microbatches in
    between, so whatever lives across a stage transfer is kept in a ring.

    ```mlir
    weft.scan 8 carry() over() {weft.microbatch_loop} : () -> () {
      weft.stage_transfer() then 0 : () -> ()
      %gradient = weft.stage_transfer(%x) then 3 : (tensor<4xf32>) -> tensor<4xf32>
      weft.stage_transfer() then 4 : () -> ()
      weft.yield
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$sent, Weft_Dim:$segment,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$batch_dims);
  let results = (outs Variadic<Weft_Tensor>:$received);
  let assemblyFormat = !strconcat("`(` $sent `)` `then` $segment", FunctionalType);
  let hasVerifier = 1;
}
