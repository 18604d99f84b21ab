// Weft 0.1 compiled this for CPUs (x86-64) and GPUs, and ran it on the CPU.

!x = tensor<8x4xf32>
!s = tensor<f32>
module attributes {weft.mesh = #weft.mesh<a=2, b=2>} {
  func.func @main(%x: !x {weft.sharding = #weft.sharding<[a, -]>}, %y: !x {weft.sharding = #weft.sharding<[(a, b), -]>},
                  %stack: tensor<3x8x4xf32>, %index: tensor<i32>)
      -> (!x {weft.sharding = #weft.sharding<[-, -]>}, !x {weft.sharding = #weft.sharding<[-, a]>},
          tensor<4xf32> {weft.sharding = #weft.sharding<[a]>}, !x {weft.sharding = #weft.sharding<[(b, a), -]>}, !s, !x) {
    // The results' shardings ask for each kind of collective.
    %scanned = weft.scan 3 reverse carry(%x) over(%stack) : (!x, tensor<3x8x4xf32>) -> !x {
    ^bb0(%carry: !x, %slice: !x):
      %next = weft.mul %carry, %slice : !x
      weft.yield %next : !x
    }
    %columns = weft.reduce sum %x dims [0] : !x -> tensor<4xf32>
    %largest = weft.reduce max %y dims [0, 1] : !x -> !s

    %true = weft.constant dense<true> : tensor<i1>
    %done:2 = weft.while carry(%true, %largest) : (tensor<i1>, !s) -> (tensor<i1>, !s) {
    ^bb0(%on: tensor<i1>, %value: !s):
      %twice = weft.add %value, %value : !s
      %limit = weft.constant dense<20.0> : !s
      %again = weft.compare lt, %twice, %limit : !s
      weft.yield %again, %twice : tensor<i1>, !s
    }
    %chosen = weft.switch %index : (tensor<i32>) -> !x {
      weft.yield %x : !x
    }, {
      %iota = weft.iota dim 0 : tensor<8x4xi32>
      %rows = weft.convert %iota : tensor<8x4xi32> -> !x
      %numbered = weft.add %x, %rows : !x
      weft.yield %numbered : !x
    }
    return %scanned, %x, %columns, %y, %done#1, %chosen : !x, !x, tensor<4xf32>, !x, !s, !x
  }
}
