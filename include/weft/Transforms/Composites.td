// Passes for library ops and users' own ops.

def InferSplits : Weft_Pass<"infer-splits"> {
  let summary = "Find the dimensions that each composite can be split along";
  let description = [{
    A word of the rule splits if the body treats its slices independently, or sums over
    them in the results that lack it. Here each row is centred on its own, so `b` splits
    and `d` does not.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<2x4xf32>) -> tensor<2x4xf32> {
      %0 = weft.composite "centre"(%arg0) rule "b d -> b d" : (tensor<2x4xf32>) -> tensor<2x4xf32> {
      ^bb0(%x: tensor<2x4xf32>):
        %1 = weft.reduce max %x dims [1] : tensor<2x4xf32> -> tensor<2xf32>
        %2 = weft.broadcast %1 dims [0] : tensor<2xf32> -> tensor<2x4xf32>
        %3 = weft.sub %x, %2 : tensor<2x4xf32>
        weft.yield %3 : tensor<2x4xf32>
      }
      return %0 : tensor<2x4xf32>
    }
    ```

    After:

    ```mlir
    %0 = weft.composite "centre"(%arg0) rule "b d -> b d" splits ["b"] : ...
    ```
  }];
}

def FormCalls : Weft_Pass<"form-calls"> {
  let summary = "Turn each composite into a call of its kernel, or else into its body";
  let description = [{
    A sort becomes a call too. Under `vmap`, a kernel gets the examples as more rows if
    its rule allows that, and is otherwise called in a loop.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
      %0 = weft.composite "negate"(%arg0) rule "n -> n" {host} : (tensor<4xf32>) -> tensor<4xf32> {
      ^bb0(%x: tensor<4xf32>):
        %1 = weft.neg %x : tensor<4xf32>
        weft.yield %1 : tensor<4xf32>
      }
      return %0 : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    %0 = weft.call "negate"(%arg0) {... options = {n = 4 : i64, rows = 1 : i64} ...}
        : (tensor<4xf32>) -> tensor<4xf32>
    ```
  }];
  let options = [Option<"deterministic", "deterministic", "bool", "false",
                        "Use no kernel whose sums have an open order">];
}
