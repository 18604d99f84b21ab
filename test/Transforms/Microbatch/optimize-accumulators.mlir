// RUN: weft-opt %s --weft-optimize-accumulators | FileCheck %s

!row = tensor<4xf32>
!stack = tensor<3x4xf32>
module attributes {weft.mesh = #weft.mesh<data=2>} {
  // CHECK: func @main
  func.func @main(%all: tensor<8x3x4xf32>) -> !stack attributes {weft.partitioned} {
    %zero = weft.constant dense<0.0> : !stack
    // CHECK:      %[[LOOP:.*]] = weft.scan 8
    // CHECK-NEXT: ^bb0(%[[TOTAL:.*]]: tensor<3x4xf32>, %[[BATCH:.*]]: tensor<3x4xf32>)
    %0 = weft.scan 8 carry(%zero) over(%all) : (!stack, tensor<8x3x4xf32>) -> !stack {
    ^bb0(%total: !stack, %batch: !stack):
      // CHECK-NEXT: weft.scan 3 carry() over(%[[BATCH]], %[[TOTAL]])
      // CHECK-NOT:  weft.all_reduce
      // CHECK:      weft.add {{.*}} : tensor<4xf32>
      %layers = weft.scan 3 carry() over(%batch) : (!stack) -> !stack {
      ^bb0(%local: !row):
        %sum = weft.all_reduce sum %local over data : !row -> !row
        weft.yield %sum : !row
      }
      %next = weft.add %total, %layers : !stack
      weft.yield %next : !stack
    }
    // CHECK-NOT: weft.add
    // CHECK:     weft.all_reduce sum %[[LOOP]] over data
    return %0 : !stack
  }
}
