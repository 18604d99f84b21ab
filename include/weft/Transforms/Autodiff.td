// The passes that replace gradients, maps and per-device regions with plain ops.

def ExpandPerDevice : Weft_Pass<"expand-per-device"> {
  let summary = "Check each `weft.per_device`, and replace it with global ops";
  let description = [{
    It refuses a result that is wrongly declared replicated, and a collective under
    a branch or loop that devices may not agree on.

    Before:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4xf32>) -> tensor<2xf32> {
        %0 = weft.per_device x(%arg0) splits [0] joins [-1] : (tensor<4xf32>) -> tensor<2xf32> {
        ^bb0(%arg1: tensor<2xf32>):
          %1 = weft.all_reduce sum %arg1 over x : tensor<2xf32> -> tensor<2xf32>
          weft.yield %1 : tensor<2xf32>
        }
        return %0 : tensor<2xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4xf32>) -> tensor<2xf32> {
        %0 = weft.reshape %arg0 : tensor<4xf32> -> tensor<2x2xf32>
        %1 = weft.pin %0 x dim 0 : tensor<2x2xf32>
        %2 = weft.reduce sum %1 dims [0] : tensor<2x2xf32> -> tensor<2xf32>
        %3 = weft.pin %2 x dim -1 : tensor<2xf32>
        return %3 : tensor<2xf32>
      }
    }
    ```
  }];
}

def RoundActivations : Weft_Pass<"round-activations"> {
  let summary = "Under `weft.round_activations`, round what 16-bit dots give and add";
  let description = [{
    A product that would stay f32, such as logits, is rounded to its operands' dtype
    and widened again. So is the f32 bias of one that is rounded anyway, as cuBLASLt
    takes no other. No type changes.

    Before:

    ```mlir
    module attributes {weft.round_activations} {
      func.func @main(%arg0: tensor<8x8xbf16>, %arg1: tensor<8x8xbf16>) -> tensor<8x8xf32> {
        %0 = weft.dot "ik,kj->ij" %arg0, %arg1 : (tensor<8x8xbf16>, tensor<8x8xbf16>)
            -> tensor<8x8xf32>
        return %0 : tensor<8x8xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.round_activations} {
      func.func @main(%arg0: tensor<8x8xbf16>, %arg1: tensor<8x8xbf16>) -> tensor<8x8xf32> {
        %0 = weft.dot "ik,kj->ij" %arg0, %arg1 : (tensor<8x8xbf16>, tensor<8x8xbf16>)
            -> tensor<8x8xf32>
        %1 = weft.convert %0 : tensor<8x8xf32> -> tensor<8x8xbf16>
        %2 = weft.convert %1 : tensor<8x8xbf16> -> tensor<8x8xf32>
        return %2 : tensor<8x8xf32>
      }
    }
    ```
  }];
}

def Autodiff : Weft_Pass<"autodiff"> {
  let summary = "Replace each `weft.grad` and `weft.map` with plain ops";
  let description = [{
    Cotangents of 16-bit values are summed in f32. Each gradient is sharded
    like its input. Under `weft.round_activations`, the cotangent of a 16-bit
    activation is rounded once it is complete.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> tensor<4xf32> {
      %0 = weft.grad_input %arg0 : tensor<4xf32>
      %1 = weft.exp %0 : tensor<4xf32>
      %2 = weft.grad(%1) seeds(%arg1) by(%0) : (tensor<4xf32>) by(tensor<4xf32>)
      return %2 : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<4xf32> {weft.parameter}, %arg1: tensor<4xf32>) -> tensor<4xf32> {
      %0 = weft.exp %arg0 : tensor<4xf32>
      %1 = weft.mul %arg1, %0 {weft.phase = "backward"} : tensor<4xf32>
      %2 = weft.shard_like %1, %arg0 : tensor<4xf32>, tensor<4xf32>
      return %2 : tensor<4xf32>
    }
    ```
  }];
}
