// The IR that docs/one-matmul.md quotes is what the passes print.

// RUN: split-file %s %t
// DEFINE: %{opt} = weft-opt %t/traced --mlir-print-local-scope --weft-prepare
// DEFINE: %{prints} = python3 -c "import sys; flat = lambda f: ''.join(f.read().split()); assert flat(open(sys.argv[1])) in flat(sys.stdin)"
// RUN: %{opt} --weft-propagate-shardings | %{prints} %t/propagated
// RUN: %{opt} --weft-shard | %{prints} %t/partitioned
// RUN: %{opt} --weft-shard --weft-lower=gpu | %{prints} %t/lowered

//--- traced
module attributes {weft.mesh = #weft.mesh<tensor=2>} {
  func.func @main(
      %x: tensor<64x128xbf16>,
      %w: tensor<128x256xbf16> {weft.sharding = #weft.sharding<[-, tensor]>})
      -> tensor<64x256xbf16> {
    %0 = weft.dot "ik,kj->ij" %x, %w
        : (tensor<64x128xbf16>, tensor<128x256xbf16>) -> tensor<64x256xf32>
    %1 = weft.tanh %0 : tensor<64x256xf32>
    %2 = weft.convert %1 : tensor<64x256xf32> -> tensor<64x256xbf16>
    return %2 : tensor<64x256xbf16>
  }
}
//--- propagated
%0 = weft.dot "ik,kj->ij" %arg0, %arg1 {weft.sharding = [#weft.sharding<[-, tensor]>]}
    : (tensor<64x128xbf16>, tensor<128x256xbf16>) -> tensor<64x256xf32>
%1 = weft.tanh %0 {weft.sharding = [#weft.sharding<[-, tensor]>]} : tensor<64x256xf32>
//--- partitioned
%0 = weft.dot "ik,kj->ij" %arg0, %arg1
    : (tensor<64x128xbf16>, tensor<128x128xbf16>) -> tensor<64x128xf32>
%1 = weft.tanh %0 : tensor<64x128xf32>
//--- lowered
%0 = weft.matmul(%arg0, %arg1) {weft.buffers = [#weft.buffer<output 0>]}
    : (tensor<64x128xbf16>, tensor<128x128xbf16>) -> tensor<64x128xbf16> {
^bb0(%arg2: tensor<64x128xbf16>, %arg3: tensor<128x128xbf16>):
  %1 = weft.dot "ik,kj->ij" %arg2, %arg3
      : (tensor<64x128xbf16>, tensor<128x128xbf16>) -> tensor<64x128xf32>
  %2 = weft.tanh %1 : tensor<64x128xf32>
  %3 = weft.convert %2 : tensor<64x128xf32> -> tensor<64x128xbf16>
  weft.yield %3 : tensor<64x128xbf16>
}
