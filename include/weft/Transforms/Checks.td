// The passes that refuse a program, warn of it, or let a user see inside it.

def CheckDivisibility : Weft_Pass<"check-divisibility"> {
  let summary = "Refuse annotations that do not divide their dimension";
  let description = [{
    Reports every uneven argument, result and constraint that is not marked
    `padded`, with the ways out.

    For this program:

    ```mlir
    module attributes {weft.mesh = #weft.mesh<x=2>} {
      func.func @main(%arg0: tensor<5xf32> {weft.sharding = #weft.sharding<[x]>}) -> tensor<5xf32> {
        return %arg0 : tensor<5xf32>
      }
    }
    ```

    it reports:

    ```text
    error: cannot split a dimension of size 5 over x=2
    ```
  }];
  let options = [Option<"pad", "pad", "bool", "false",
                        "Allow every annotation to be uneven">];
}

def CheckBranches : Weft_Pass<"check-branches"> {
  let summary = "Refuse branches whose results differ in paths, shapes or dtypes";
  let description = [{
    A dtype is traced back to the op that promoted it.

    For this program:

    ```mlir
    func.func @main(%arg0: tensor<i32>, %arg1: tensor<4xf32>, %arg2: tensor<4xbf16>)
        -> tensor<4xf32> {
      %0 = weft.switch %arg0 : (tensor<i32>) -> tensor<4xf32> {
        weft.yield %arg1 : tensor<4xf32>
      }, {
        weft.yield %arg2 : tensor<4xbf16>
      }
      return %0 : tensor<4xf32>
    }
    ```

    it reports:

    ```text
    error: switch branches disagree on the dtype of 1 of 1 results
    ```
  }];
}

def CheckCarries : Weft_Pass<"check-carries"> {
  let summary = "Refuse a loop whose body changes the type of a carry";
  let description = [{
    For this program:

    ```mlir
    func.func @main(%arg0: tensor<4xbf16>) -> tensor<4xbf16> {
      %0 = weft.scan 3 carry(%arg0) over() : (tensor<4xbf16>) -> tensor<4xbf16> {
      ^bb0(%arg1: tensor<4xbf16>):
        %1 = weft.convert %arg1 : tensor<4xbf16> -> tensor<4xf32>
        weft.yield %1 : tensor<4xf32>
      }
      return %0 : tensor<4xbf16>
    }
    ```

    it reports:

    ```text
    error: a scan and its body disagree on the dtype of 1 of 1 carries
    ```
  }];
}

def CheckBarriers : Weft_Pass<"check-barriers"> {
  let summary = "Refuse a barrier with a result that differs from its own operand";
  let description = [{
    For this program:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> tensor<4xbf16> {
      %0 = weft.barrier(%arg0) : (tensor<4xf32>) -> tensor<4xbf16>
      return %0 : tensor<4xbf16>
    }
    ```

    it reports:

    ```text
    error: a barrier's operands and results disagree on the dtype of 1 of 1 values
    ```
  }];
}

def CheckAccumulators : Weft_Pass<"check-accumulators"> {
  let summary = "Warn of running sums, averages and gradient sums in 16 bits";
  let description = [{
    For this program:

    ```mlir
    func.func @main(%arg0: tensor<bf16>, %arg1: tensor<512xbf16>) -> tensor<bf16> {
      %0 = weft.scan 512 carry(%arg0) over(%arg1) : (tensor<bf16>, tensor<512xbf16>)
          -> tensor<bf16> {
      ^bb0(%arg2: tensor<bf16>, %arg3: tensor<bf16>):
        %1 = weft.add %arg2, %arg3 : tensor<bf16>
        weft.yield %1 : tensor<bf16>
      }
      return %0 : tensor<bf16>
    }
    ```

    it reports:

    ```text
    warning: a running sum or average is kept in 16 bits, which lose small terms: #0
    ```
  }];
}

def LiftTaps : Weft_Pass<"lift-taps"> {
  let summary = "Turn each `weft.tap` into a result of the function";
  let description = [{
    Before:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
      %0 = weft.tap "x" value %arg0 : tensor<4xf32>
      %1 = weft.exp %0 : tensor<4xf32>
      return %1 : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32> {weft.name = "tap.x"}) {
      %0 = weft.exp %arg0 : tensor<4xf32>
      return %0, %arg0 : tensor<4xf32>, tensor<4xf32>
    }
    ```
  }];
}

def WatchFinite : Weft_Pass<"watch-finite"> {
  let summary = "Under `weft.check_finite`, find the first op to make a NaN or infinity";
  let description = [{
    A last result gives its place in that result's `weft.origin`, or -1.

    Before:

    ```mlir
    module attributes {weft.check_finite} {
      func.func @main(%arg0: tensor<f32>) -> tensor<f32> {
        %0 = weft.log %arg0 : tensor<f32>
        return %0 : tensor<f32>
      }
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<f32>)
        -> (tensor<f32>, tensor<i32> {weft.name = "non_finite", ...}) {
      ...
      %22 = weft.log %arg0 : tensor<f32>
      %23 = weft.abs %22 : tensor<f32>
      ...
    }
    ```
  }];
}
