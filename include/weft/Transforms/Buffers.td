// The pass that plans memory.

def AssignBuffers : Weft_Pass<"assign-buffers"> {
  let summary = "Give every value its place in memory";
  let description = [{
    Kernels overwrite operands that they use last, outputs overwrite donated
    inputs, and temporaries whose lives do not overlap share the arena.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<4xf32> {weft.donated}) -> tensor<4xf32> {
      %0 = weft.fusion(%arg0) : (tensor<4xf32>) -> tensor<4xf32> {
      ^bb0(%arg1: tensor<4xf32>):
        %1 = weft.exp %arg1 : tensor<4xf32>
        weft.yield %1 : tensor<4xf32>
      }
      return %0 : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<4xf32> {weft.donated})
        -> (tensor<4xf32> {weft.overwrites = 0 : i64})
        attributes {weft.activation_bytes = 0 : i64, weft.arena_bytes = 0 : i64} {
      %0 = weft.fusion(%arg0) {weft.buffers = [#weft.buffer<input 0>]} : (tensor<4xf32>)
          -> tensor<4xf32> {
      ^bb0(%arg1: tensor<4xf32>):
        %1 = weft.exp %arg1 : tensor<4xf32>
        weft.yield %1 : tensor<4xf32>
      }
      return %0 : tensor<4xf32>
    }
    ```
  }];
}
