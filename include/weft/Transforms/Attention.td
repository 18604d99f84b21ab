// The pass that finds attention in plain ops.

def RaiseAttention : Weft_Pass<"raise-attention"> {
  let summary = "Turn attention that is spelled in plain ops, and its gradient, into one op each";
  let description = [{
    It runs in a module with `weft.raise_attention`, as the importer leaves it, and
    needs equal ops to have been merged.

    It follows the values that come from the scores as polynomials, so any spelling of
    the softmax and of its gradient will do. If one of them is needed for something
    else, as under dropout, the attention stays as it is, and the module's
    `weft.unfused` says why.

    Before:

    ```mlir
    module attributes {weft.raise_attention} {
      func.func @main(%arg0: tensor<4x8xf32>) -> tensor<4x8xf32> {
        %0 = weft.dot "qd,kd->qk" %arg0, %arg0 : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x4xf32>
        %1 = weft.exp %0 : tensor<4x4xf32>
        %2 = weft.reduce sum %1 dims [1] : tensor<4x4xf32> -> tensor<4xf32>
        %3 = weft.broadcast %2 dims [0] : tensor<4xf32> -> tensor<4x4xf32>
        %4 = weft.div %1, %3 : tensor<4x4xf32>
        %5 = weft.dot "qk,kd->qd" %4, %arg0 : (tensor<4x4xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
        return %5 : tensor<4x8xf32>
      }
    }
    ```

    After:

    ```mlir
    %out, %lse = weft.attention ... scale 1.000000e+00 : ...
    ```
  }];
}
