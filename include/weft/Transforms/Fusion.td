// The passes that group memory-bound ops into kernels.

def FuseAttention : Weft_Pass<"fuse-attention"> {
  let summary = "Let attention read and write merged buffers, and sum its own rows";
  let description = [{
    It needs a device's program that `--weft-fuse` has not seen. Attention becomes a
    `weft.fused_attention` if it can take in any of these:

    - The slices that q, k and v are, if they are runs of columns in one value that
      only attention uses, and that the runs cover.
    - The concatenation of dq, dk and dv, or of two of them, if it is their only use.
      A sum of zero-padded terms, as the gradient of slices is, counts as one.
    - The row sums of `d_out * out`, if they are the whole of `delta`.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<1x4x1x8xbf16>, %arg1: tensor<1x4x2x8xbf16>)
        -> tensor<1x4x1x8xbf16> {
      %0 = weft.slice %arg1 start [0, 0, 0, 0] stride [1, 1, 1, 1] : tensor<1x4x2x8xbf16>
          -> tensor<1x4x1x8xbf16>
      %1 = weft.slice %arg1 start [0, 0, 1, 0] stride [1, 1, 1, 1] : tensor<1x4x2x8xbf16>
          -> tensor<1x4x1x8xbf16>
      %out, %lse = weft.attention %arg0, %0, %1 scale 1.000000e+00
          : (tensor<1x4x1x8xbf16>, tensor<1x4x1x8xbf16>, tensor<1x4x1x8xbf16>)
          -> (tensor<1x4x1x8xbf16>, tensor<1x4x1xf32>)
      return %out : tensor<1x4x1x8xbf16>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<1x4x1x8xbf16>, %arg1: tensor<1x4x2x8xbf16>)
        -> tensor<1x4x1x8xbf16> {
      %0:2 = weft.fused_attention(%arg0, %arg1) : (tensor<1x4x1x8xbf16>, tensor<1x4x2x8xbf16>)
          -> (tensor<1x4x1x8xbf16>, tensor<1x4x1xf32>) {
      ^bb0(%arg2: tensor<1x4x1x8xbf16>, %arg3: tensor<1x4x2x8xbf16>):
        %1 = weft.reshape %arg3 : tensor<1x4x2x8xbf16> -> tensor<1x4x16xbf16>
        %2 = weft.slice %1 start [0, 0, 0] stride [1, 1, 1] : tensor<1x4x16xbf16>
            -> tensor<1x4x8xbf16>
        %3 = weft.reshape %2 : tensor<1x4x8xbf16> -> tensor<1x4x1x8xbf16>
        %4 = weft.reshape %arg3 : tensor<1x4x2x8xbf16> -> tensor<1x4x16xbf16>
        %5 = weft.slice %4 start [0, 0, 8] stride [1, 1, 1] : tensor<1x4x16xbf16>
            -> tensor<1x4x8xbf16>
        %6 = weft.reshape %5 : tensor<1x4x8xbf16> -> tensor<1x4x1x8xbf16>
        %out, %lse = weft.attention %arg2, %3, %6 scale 1.000000e+00
            : (tensor<1x4x1x8xbf16>, tensor<1x4x1x8xbf16>, tensor<1x4x1x8xbf16>)
            -> (tensor<1x4x1x8xbf16>, tensor<1x4x1xf32>)
        weft.yield %out, %lse : tensor<1x4x1x8xbf16>, tensor<1x4x1xf32>
      }
      return %0#0 : tensor<1x4x1x8xbf16>
    }
    ```
  }];
}

def SplitReductions : Weft_Pass<"split-reductions"> {
  let summary = "Do long reductions in two levels";
  let description = [{
    That gives threads work to share, and keeps sums accurate. On a GPU, a sum of
    columns beside a reduction of rows is cut into the blocks that `hold-rows` needs.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<65536xf32>) -> tensor<f32> {
      %0 = weft.reduce sum %arg0 dims [0] : tensor<65536xf32> -> tensor<f32>
      return %0 : tensor<f32>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<65536xf32>) -> tensor<f32> {
      %0 = weft.reshape %arg0 : tensor<65536xf32> -> tensor<16x4096xf32>
      %1 = weft.reduce sum %0 dims [1] : tensor<16x4096xf32> -> tensor<16xf32>
      %2 = weft.reduce sum %1 dims [0] : tensor<16xf32> -> tensor<f32>
      return %2 : tensor<f32>
    }
    ```
  }];
}

def Fuse : Weft_Pass<"fuse"> {
  let summary = "Group memory-bound ops into kernels";
  let description = [{
    Cheap values are recomputed rather than stored. Stored values that share
    rows or inputs share a kernel.

    Before:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
      %0 = weft.neg %arg0 : tensor<4xf32>
      %1 = weft.exp %0 : tensor<4xf32>
      return %1 : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
      %0 = weft.fusion(%arg0) : (tensor<4xf32>) -> tensor<4xf32> {
      ^bb0(%arg1: tensor<4xf32>):
        %1 = weft.neg %arg1 : tensor<4xf32>
        %2 = weft.exp %1 : tensor<4xf32>
        weft.yield %2 : tensor<4xf32>
      }
      return %0 : tensor<4xf32>
    }
    ```
  }];
}

def HoldRows : Weft_Pass<"hold-rows"> {
  let summary = "Use the rows that a GPU's kernel holds in registers";
  let description = [{
    Needs fusions. One that reduces rows takes over the partial column sums whose
    terms it holds, and no longer stores values that only it reads.

    Before:

    ```mlir
    module attributes {weft.target = #weft.target<"sm_80" multiprocessors 132 shared 101376>} {
      func.func @main(%arg0: tensor<8192x64xf32>) -> (tensor<8192x64xf32>, tensor<64xf32>) {
        %0 = weft.fusion(%arg0) : (tensor<8192x64xf32>) -> tensor<256x64xf32> {
        ^bb0(%arg1: tensor<8192x64xf32>):
          %3 = weft.reshape %arg1 : tensor<8192x64xf32> -> tensor<256x32x64xf32>
          %4 = weft.reduce sum %3 dims [1] : tensor<256x32x64xf32> -> tensor<256x64xf32>
          weft.yield %4 : tensor<256x64xf32>
        }
        %1 = weft.fusion(%0) : (tensor<256x64xf32>) -> tensor<64xf32> {
        ^bb0(%arg1: tensor<256x64xf32>):
          %3 = weft.reduce sum %arg1 dims [0] : tensor<256x64xf32> -> tensor<64xf32>
          weft.yield %3 : tensor<64xf32>
        }
        %2:2 = weft.fusion(%arg0) : (tensor<8192x64xf32>)
            -> (tensor<8192xf32>, tensor<8192x64xf32>) {
        ^bb0(%arg1: tensor<8192x64xf32>):
          %3 = weft.reduce sum %arg1 dims [1] : tensor<8192x64xf32> -> tensor<8192xf32>
          %4 = weft.broadcast %3 dims [0] : tensor<8192xf32> -> tensor<8192x64xf32>
          %5 = weft.sub %arg1, %4 : tensor<8192x64xf32>
          weft.yield %3, %5 : tensor<8192xf32>, tensor<8192x64xf32>
        }
        return %2#1, %1 : tensor<8192x64xf32>, tensor<64xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.target = #weft.target<"sm_80" multiprocessors 132 shared 101376>} {
      func.func @main(%arg0: tensor<8192x64xf32>) -> (tensor<8192x64xf32>, tensor<64xf32>) {
        %0:3 = weft.fusion(%arg0) : (tensor<8192x64xf32>)
            -> (tensor<8192xf32>, tensor<8192x64xf32>, tensor<256x64xf32>) {
        ^bb0(%arg1: tensor<8192x64xf32>):
          %2 = weft.reduce sum %arg1 dims [1] : tensor<8192x64xf32> -> tensor<8192xf32>
          %3 = weft.broadcast %2 dims [0] : tensor<8192xf32> -> tensor<8192x64xf32>
          %4 = weft.sub %arg1, %3 : tensor<8192x64xf32>
          %5 = weft.reshape %arg1 : tensor<8192x64xf32> -> tensor<256x32x64xf32>
          %6 = weft.reduce sum %5 dims [1] : tensor<256x32x64xf32> -> tensor<256x64xf32>
          weft.yield %2, %4, %6 : tensor<8192xf32>, tensor<8192x64xf32>, tensor<256x64xf32>
        }
        %1 = weft.fusion(%0#2) : (tensor<256x64xf32>) -> tensor<64xf32> {
        ^bb0(%arg1: tensor<256x64xf32>):
          %2 = weft.reduce sum %arg1 dims [0] : tensor<256x64xf32> -> tensor<64xf32>
          weft.yield %2 : tensor<64xf32>
        }
        return %0#1, %1 : tensor<8192x64xf32>, tensor<64xf32>
      }
    }
    ```
  }];
}

def GroupFusions : Weft_Pass<"group-fusions"> {
  let summary = "Give fusions that do not depend on each other one launch on a GPU";
  let description = [{
    Needs the final order of all other ops, and keeps it. No fusion crosses a loop, a
    branch or an exchange between stages, and none waits for a collective earlier than
    it did. The most memory that is live at once grows by at most 1/128, or 64 KiB.

    Before:

    ```mlir
    module attributes {weft.target = #weft.target<"sm_80" multiprocessors 132 shared 101376>} {
      func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<8xf32>)
          -> (tensor<4xf32>, tensor<8xf32>) {
        %0 = weft.fusion(%arg0) : (tensor<4xf32>) -> tensor<4xf32> {
        ^bb0(%arg2: tensor<4xf32>):
          %2 = weft.neg %arg2 : tensor<4xf32>
          weft.yield %2 : tensor<4xf32>
        }
        %1 = weft.fusion(%arg1) : (tensor<8xf32>) -> tensor<8xf32> {
        ^bb0(%arg2: tensor<8xf32>):
          %2 = weft.exp %arg2 : tensor<8xf32>
          weft.yield %2 : tensor<8xf32>
        }
        return %0, %1 : tensor<4xf32>, tensor<8xf32>
      }
    }
    ```

    After:

    ```mlir
    module attributes {weft.target = #weft.target<"sm_80" multiprocessors 132 shared 101376>} {
      func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<8xf32>)
          -> (tensor<4xf32>, tensor<8xf32>) {
        %0:2 = weft.fusion_group(%arg0, %arg1) : (tensor<4xf32>, tensor<8xf32>)
            -> (tensor<4xf32>, tensor<8xf32>) {
        ^bb0(%arg2: tensor<4xf32>, %arg3: tensor<8xf32>):
          %1 = weft.fusion(%arg2) : (tensor<4xf32>) -> tensor<4xf32> {
          ^bb0(%arg4: tensor<4xf32>):
            %3 = weft.neg %arg4 : tensor<4xf32>
            weft.yield %3 : tensor<4xf32>
          }
          %2 = weft.fusion(%arg3) : (tensor<8xf32>) -> tensor<8xf32> {
          ^bb0(%arg4: tensor<8xf32>):
            %3 = weft.exp %arg4 : tensor<8xf32>
            weft.yield %3 : tensor<8xf32>
          }
          weft.yield %1, %2 : tensor<4xf32>, tensor<8xf32>
        }
        return %0#0, %0#1 : tensor<4xf32>, tensor<8xf32>
      }
    }
    ```
  }];
}
