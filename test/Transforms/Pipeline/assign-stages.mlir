// RUN: weft-opt %s --weft-prepare --weft-propagate-shardings --weft-insert-reshards --weft-partition --weft-assign-stages | FileCheck %s
// RUN: weft-compare %s

!x = tensor<4x8xf32>
!stack = tensor<5x8x8xf32>
// CHECK: weft.layers = ["round 0 to round 1", "round 2 to round 4"]
module attributes {weft.mesh = #weft.mesh<stage=2>} {
  // The stack is cut with its scan, and each part lies on one stage.
  // CHECK: func @main(%[[STACK:.*]]: tensor<5x8x8xf32> {{.*}}weft.stages = array<i64: 0, 0, 2, 1, 2, 5>
  func.func @main(%stack: !stack, %x: !x {weft.batch}) -> !x {
    // CHECK: %[[FIRST:.*]] = weft.scan 2 {{.*}}weft.segment = 0
    // CHECK: weft.scan 3 carry(%[[FIRST]]) {{.*}}weft.segment = 1
    %y = weft.scan 5 carry(%x) over(%stack) : (!x, !stack) -> !x {
    ^bb0(%in: !x, %w: tensor<8x8xf32>):
      %out = weft.dot "bi,ij->bj" %in, %w : (!x, tensor<8x8xf32>) -> !x
      weft.end_stage after [2]
      weft.yield %out : !x
    }
    return %y : !x
  }
}
