// RUN: weft-opt %s --weft-order-reductions | FileCheck %s
// RUN: weft-opt %s --weft-order-reductions=all | FileCheck %s --check-prefix=ALL

!small = tensor<8xf32>
!large = tensor<100001xf32>
module attributes {weft.mesh = #weft.mesh<x=4, y=2>} {
  // CHECK: func @main
  func.func @main(%a: !small, %big: !large) -> (!small, !small, !small, !large) attributes {weft.partitioned} {
    // Two ranks have one order, and no other group adds these terms.
    // CHECK-NEXT: weft.all_reduce sum %arg0 over y
    // CHECK-NEXT: weft.all_reduce sum %arg0 over x
    // ALL:        weft.all_reduce sum %arg0 over y
    // ALL-NOT:    weft.all_reduce
    %0 = weft.all_reduce sum %a over y : !small -> !small
    %1 = weft.all_reduce sum %a over x {weft.unreplicated} : !small -> !small
    // CHECK:      weft.all_gather {{.*}} -> tensor<4x8xf32>
    // CHECK-NEXT: weft.reduce sum
    %2 = weft.all_reduce sum %a over x : !small -> !small
    // CHECK:      weft.all_to_all {{.*}} -> tensor<1x4x25001xf32>
    // CHECK-NEXT: weft.reduce sum
    // CHECK-NEXT: weft.all_gather
    %3 = weft.all_reduce sum %big over x : !large -> !large
    return %0, %1, %2, %3 : !small, !small, !small, !large
  }
}
