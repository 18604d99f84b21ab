// RUN: weft-opt %s --weft-combine-collectives | FileCheck %s

!small = tensor<4xf32>
!half = tensor<4xbf16>
!large = tensor<100000xf32>
module attributes {weft.mesh = #weft.mesh<x=2>} {
  // CHECK: func @main
  func.func @main(%a: !small, %b: !small, %h: !half, %big: !large) -> (!small, !half, !large, !small)
      attributes {weft.partitioned} {
    // Another dtype, and a large one, go alone.
    // CHECK-NEXT: weft.all_reduce sum %arg2
    // CHECK-NEXT: weft.all_reduce sum %arg3
    // CHECK:      weft.all_reduce sum {{.*}} : tensor<1x8xf32>
    // CHECK:      %[[EXP:.*]] = weft.exp
    %0 = weft.all_reduce sum %a over x : !small -> !small
    %exp = weft.exp %0 : !small
    %1 = weft.all_reduce sum %h over x : !half -> !half
    %2 = weft.all_reduce sum %big over x : !large -> !large
    %3 = weft.all_reduce sum %b over x : !small -> !small
    // So does one that needs another's result.
    // CHECK-NEXT: weft.all_reduce sum %[[EXP]]
    %4 = weft.all_reduce sum %exp over x : !small -> !small
    return %3, %1, %2, %4 : !small, !half, !large, !small
  }
}
