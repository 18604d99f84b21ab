// RUN: weft-opt %s --weft-overlap-collectives | FileCheck %s

!whole = tensor<8x8xf32>
!shard = tensor<4x8xf32>
module attributes {weft.mesh = #weft.mesh<x=2>} {
  // CHECK: func @main
  func.func @main(%x: !whole, %w: !shard) -> (!whole, !shard) attributes {weft.partitioned} {
    // The weight is gathered one matmul ahead. The sum is used one behind.
    // CHECK-NEXT: weft.dot
    // CHECK-NEXT: weft.reduce_scatter
    // CHECK-NEXT: weft.neg
    // CHECK-NEXT: weft.all_gather
    // CHECK-NEXT: weft.dot
    // CHECK-NEXT: weft.exp
    // CHECK-NEXT: weft.dot
    %0 = weft.dot "mk,kn->mn" %x, %x : (!whole, !whole) -> !whole
    %sum = weft.reduce_scatter sum %0 over x split 0 : !whole -> !shard
    %exp = weft.exp %sum : !shard
    %1 = weft.dot "mk,kn->mn" %0, %x : (!whole, !whole) -> !whole
    %neg = weft.neg %w : !shard
    %all = weft.all_gather %neg over x join 0 : !shard -> !whole
    %2 = weft.dot "mk,kn->mn" %1, %all : (!whole, !whole) -> !whole
    return %2, %exp : !whole, !shard
  }
}
