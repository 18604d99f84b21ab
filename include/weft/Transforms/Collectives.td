// The passes that fit collectives to NCCL, and overlap them with other work.

def LegalizeCollectives : Weft_Pass<"legalize-collectives"> {
  let summary = "Turn each collective into one that NCCL can run";
  let description = [{
    Each rank's part becomes one block of memory. Bools and 16-bit integers are
    widened to be reduced, and the min or max of floats is taken of integers in
    the same order, so that a NaN wins.

    Before:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4xi16>) -> tensor<4xi16> attributes {weft.partitioned} {
        %0 = weft.all_reduce sum %arg0 over x : tensor<4xi16> -> tensor<4xi16>
        return %0 : tensor<4xi16>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4xi16>) -> tensor<4xi16> attributes {weft.partitioned} {
        %0 = weft.convert %arg0 : tensor<4xi16> -> tensor<4xi32>
        %1 = weft.all_reduce sum %0 over x : tensor<4xi32> -> tensor<4xi32>
        %2 = weft.convert %1 : tensor<4xi32> -> tensor<4xi16>
        return %2 : tensor<4xi16>
      }
    }
    ```
  }];
}

def CombineCollectives : Weft_Pass<"combine-collectives"> {
  let summary = "Send small collectives of one kind, axes and dtype as one";
  let description = [{
    Before:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
          attributes {weft.partitioned} {
        %0 = weft.all_reduce sum %arg0 over x : tensor<4xf32> -> tensor<4xf32>
        %1 = weft.all_reduce sum %arg1 over x : tensor<4xf32> -> tensor<4xf32>
        return %0, %1 : tensor<4xf32>, tensor<4xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
          attributes {weft.partitioned} {
        %0 = weft.reshape %arg0 : tensor<4xf32> -> tensor<1x4xf32>
        %1 = weft.reshape %arg1 : tensor<4xf32> -> tensor<1x4xf32>
        %2 = weft.concatenate %0, %1 dim 1 : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x8xf32>
        %3 = weft.all_reduce sum %2 over x : tensor<1x8xf32> -> tensor<1x8xf32>
        %4 = weft.slice %3 start [0, 0] stride [1, 1] : tensor<1x8xf32> -> tensor<1x4xf32>
        %5 = weft.reshape %4 : tensor<1x4xf32> -> tensor<4xf32>
        %6 = weft.slice %3 start [0, 4] stride [1, 1] : tensor<1x8xf32> -> tensor<1x4xf32>
        %7 = weft.reshape %6 : tensor<1x4xf32> -> tensor<4xf32>
        return %5, %7 : tensor<4xf32>, tensor<4xf32>
      }
    }
    ```
  }];
}

def OrderReductions : Weft_Pass<"order-reductions"> {
  let summary = "Fix the order of the float sums that replicas must agree on";
  let description = [{
    A reduction that another group of devices also does becomes an exchange and a
    local sum.

    Before:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=4,y=2>} {
      func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> attributes {weft.partitioned} {
        %0 = weft.all_reduce sum %arg0 over x : tensor<4xf32> -> tensor<4xf32>
        return %0 : tensor<4xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=4,y=2>} {
      func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> attributes {weft.partitioned} {
        %0 = weft.reshape %arg0 : tensor<4xf32> -> tensor<1x4xf32>
        %1 = weft.all_gather %0 over x join 0 : tensor<1x4xf32> -> tensor<4x4xf32>
        %2 = weft.reduce sum %1 dims [0] : tensor<4x4xf32> -> tensor<4xf32>
        return %2 : tensor<4xf32>
      }
    }
    ```
  }];
  let options = [Option<"all", "all", "bool", "false", "Fix the order of every sum">];
}

def OverlapCollectives : Weft_Pass<"overlap-collectives"> {
  let summary = "Start collectives early and use them late, to hide behind matmuls";
  let description = [{
    Before:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4x4xf32>, %arg1: tensor<2x4xf32>) -> tensor<4x4xf32>
          attributes {weft.partitioned} {
        %0 = weft.dot "ik,kj->ij" %arg0, %arg0 : (tensor<4x4xf32>, tensor<4x4xf32>)
            -> tensor<4x4xf32>
        %1 = weft.all_gather %arg1 over x join 0 : tensor<2x4xf32> -> tensor<4x4xf32>
        %2 = weft.dot "ik,kj->ij" %0, %1 : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
        return %2 : tensor<4x4xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<4x4xf32>, %arg1: tensor<2x4xf32>) -> tensor<4x4xf32>
          attributes {weft.partitioned} {
        %0 = weft.all_gather %arg1 over x join 0 : tensor<2x4xf32> -> tensor<4x4xf32>
        %1 = weft.dot "ik,kj->ij" %arg0, %arg0 : (tensor<4x4xf32>, tensor<4x4xf32>)
            -> tensor<4x4xf32>
        %2 = weft.dot "ik,kj->ij" %1, %0 : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
        return %2 : tensor<4x4xf32>
      }
    }
    ```
  }];
}
