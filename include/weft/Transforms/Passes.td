// The passes, by subject. Phases.cpp has their order.
//
// Each description ends with an example, which a test runs. In the output, three dots
// stand for what is left out.

include "mlir/Pass/PassBase.td"

class Weft_Pass<string flag> : Pass<"weft-" # flag, "::mlir::ModuleOp"> {
  let dependentDialects = ["::weft::ir::WeftDialect"];
}

include "weft/Transforms/Attention.td"
include "weft/Transforms/Autodiff.td"
include "weft/Transforms/Buffers.td"
include "weft/Transforms/Checks.td"
include "weft/Transforms/Collectives.td"
include "weft/Transforms/Composites.td"
include "weft/Transforms/Fusion.td"
include "weft/Transforms/Matmul.td"
include "weft/Transforms/Microbatch.td"
include "weft/Transforms/Pipeline.td"
include "weft/Transforms/Spmd.td"

def Simplify : Weft_Pass<"simplify"> {
  let summary = "Fold, merge and remove ops";
  let description = [{
    Before:

    ```mlir
    func.func @main(%arg0: tensor<4x4xf32>) -> tensor<4x4xf32> {
      %0 = weft.transpose %arg0 dims [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
      %1 = weft.transpose %0 dims [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
      return %1 : tensor<4x4xf32>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<4x4xf32>) -> tensor<4x4xf32> {
      return %arg0 : tensor<4x4xf32>
    }
    ```
  }];
}

def SetTarget : Weft_Pass<"set-target"> {
  let summary = "Give the module the `weft.target` that the later passes lower it for";
  let description = [{
    A target that the module already has is kept, if it is of the same kind. Lowering
    has no use for `weft.phase` and `weft.position`, which would only keep equal
    kernels apart, so they are removed.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
      return %arg0 : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    module attributes {weft.target = #weft.target<"cpu">} {
      func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
        return %arg0 : tensor<4xf32>
      }
    }
    ```
  }];
  let options = [Option<"gpu", "gpu", "bool", "false", "A GPU, rather than a CPU">];
}
