// RUN: weft-opt %s --weft-propagate-shardings --weft-insert-reshards | FileCheck %s
// RUN: weft-compare %s

!square = tensor<8x8xf32>
module attributes {weft.mesh = #weft.mesh<x=2>} {
  // CHECK: func @main
  func.func @main(
      %batch: !square {weft.batch, weft.sharding = #weft.sharding<[x]>},
      %weight: !square {weft.sharding = #weft.sharding<[x]>}) -> (!square, !square) {
    // A weight is gathered anew for each use.
    // CHECK-NEXT: %[[FIRST:.*]] = weft.reshard %arg1 :
    // CHECK-NEXT: weft.dot "ik,kj->ij" %arg0, %[[FIRST]]
    // CHECK-NEXT: %[[SECOND:.*]] = weft.reshard %arg1 :
    // CHECK-NEXT: weft.dot "ik,kj->ij" %{{.*}}, %[[SECOND]]
    %a = weft.dot "ik,kj->ij" %batch, %weight : (!square, !square) -> !square
    %b = weft.dot "ik,kj->ij" %a, %weight : (!square, !square) -> !square

    // Two partial sums share one collective.
    // CHECK-NEXT: weft.dot {{.*}} partial sum x
    // CHECK-NEXT: weft.dot {{.*}} partial sum x
    // CHECK-NEXT: weft.add {{.*}} partial sum x
    // CHECK-NEXT: weft.reshard {{.*}}<[x, -]>
    // CHECK-NEXT: return
    %c = weft.dot "bi,bj->ij" %batch, %a : (!square, !square) -> !square
    %d = weft.dot "bi,bj->ij" %batch, %b : (!square, !square) -> !square
    %sum = weft.add %c, %d : !square
    %gradient = weft.shard_like %sum, %weight : !square, !square
    return %b, %gradient : !square, !square
  }
}
