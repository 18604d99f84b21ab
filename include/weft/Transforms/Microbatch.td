// The passes of gradient accumulation.

def Microbatch : Weft_Pass<"microbatch"> {
  let summary = "Loop over as many parts of the batch as `weft.microbatches` says";
  let description = [{
    Sums over the batch become accumulators of at least f32. A step that feeds such a
    sum back to its examples is refused.

    Before:

    ```mlir
    module attributes {weft.microbatches = 2 : i64} {
      func.func @main(%arg0: tensor<4x3xf32> {weft.batch}, %arg1: tensor<3xf32>) -> tensor<f32> {
        %0 = weft.dot "bi,i->b" %arg0, %arg1 : (tensor<4x3xf32>, tensor<3xf32>) -> tensor<4xf32>
        %1 = weft.reduce sum %0 dims [0] : tensor<4xf32> -> tensor<f32>
        return %1 : tensor<f32>
      }
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<4x3xf32> {weft.batch}, %arg1: tensor<3xf32>) -> tensor<f32> {
      ...
      %14 = weft.reshape %13 : tensor<2x1x2x3xf32> -> tensor<2x2x3xf32>
      %15 = weft.constant dense<0.000000e+00> : tensor<f32>
      %16 = weft.scan 2 carry(%15) over(..., %14) : (...) -> tensor<f32> {
      ^bb0(%arg2: tensor<f32>, ..., %arg6: tensor<2x3xf32>):
        %17 = weft.dot "bi,i->b" %arg6, %arg1 : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
        %18 = weft.reduce sum %17 dims [0] : tensor<2xf32> -> tensor<f32>
        %19 = weft.add %arg2, %18 : tensor<f32>
        weft.yield %19 : tensor<f32>
      }
      return %16 : tensor<f32>
    }
    ```
  }];
}

def OptimizeAccumulators : Weft_Pass<"optimize-accumulators"> {
  let summary = "Reduce a loop's sums once, after it, and add stacks in place";
  let description = [{
    Before:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<8xf32>) -> tensor<f32> attributes {weft.partitioned} {
        %0 = weft.constant dense<0.000000e+00> : tensor<f32>
        %1 = weft.scan 8 carry(%0) over(%arg0) : (tensor<f32>, tensor<8xf32>) -> tensor<f32> {
        ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
          %2 = weft.all_reduce sum %arg2 over x : tensor<f32> -> tensor<f32>
          %3 = weft.add %arg1, %2 : tensor<f32>
          weft.yield %3 : tensor<f32>
        }
        return %1 : tensor<f32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<8xf32>) -> tensor<f32> attributes {weft.partitioned} {
        %0 = weft.constant dense<0.000000e+00> : tensor<f32>
        %1 = weft.scan 8 carry(%0) over(%arg0) : (tensor<f32>, tensor<8xf32>) -> tensor<f32> {
        ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
          %3 = weft.add %arg1, %arg2 : tensor<f32>
          weft.yield %3 : tensor<f32>
        }
        %2 = weft.all_reduce sum %1 over x : tensor<f32> -> tensor<f32>
        return %2 : tensor<f32>
      }
    }
    ```
  }];
}
