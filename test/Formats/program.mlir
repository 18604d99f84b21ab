// Files of each format version must keep opening. Those in version-1 were written
// once, from this program: never write them again.

// RUN: weft-compile %s --topology=a100-2 --report=%t.json > %t.log
// RUN: python3 %S/keeps_fields.py %S/version-1/report.json %t.json

!x = tensor<4x8xf32>
!w = tensor<8x8xf32>
module attributes {weft.mesh = #weft.mesh<data=2>} {
  func.func @main(%x: !x {weft.batch, weft.sharding = #weft.sharding<[data, -]>}, %ws: tensor<2x8x8xf32>) -> tensor<8xf32> {
    %0 = weft.scan 2 carry(%x) over(%ws) : (!x, tensor<2x8x8xf32>) -> !x {
    ^bb0(%y: !x, %w: !w):
      %1 = weft.dot "mk,kn->mn" %y, %w : (!x, !w) -> !x
      %2 = weft.sin %1 : !x
      weft.yield %2 : !x
    }
    %3 = weft.reduce sum %0 dims [0] : !x -> tensor<8xf32>
    return %3 : tensor<8xf32>
  }
}
