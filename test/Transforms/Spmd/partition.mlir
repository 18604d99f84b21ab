// RUN: split-file %s %t
// RUN: weft-opt %t/collectives.mlir --weft-shard | weft-opt | FileCheck %t/collectives.mlir
// RUN: weft-opt %t/padded.mlir --weft-shard | FileCheck %t/padded.mlir
// RUN: weft-opt %t/early.mlir --weft-partition --verify-diagnostics
// RUN: weft-compare %t/collectives.mlir
// RUN: weft-compare %t/padded.mlir

//--- collectives.mlir
!t = tensor<8x8xf32>
module attributes {weft.mesh = #weft.mesh<x=2, y=2>} {
  // CHECK: func @main(%arg0: tensor<4x8xf32> {weft.global = tensor<8x8xf32>
  // CHECK-SAME: weft.partitioned
  func.func @main(%a: !t {weft.sharding = #weft.sharding<[x]>}, %b: !t {weft.sharding = #weft.sharding<[x, y]>})
      -> (!t, !t, !t, tensor<f32>, tensor<8xf32>) {
    // CHECK-DAG: weft.all_gather %arg0 over x join 0 : tensor<4x8xf32> -> tensor<8x8xf32>
    %whole = weft.constraint %a [] : !t
    // CHECK-DAG: weft.all_to_all %arg0 over x split 1 join 0 : tensor<4x8xf32> -> tensor<8x4xf32>
    %columns = weft.constraint %a [-, x] : !t
    // CHECK-DAG: weft.permute %arg1 over
    %swapped = weft.constraint %b [y, x] : !t
    // CHECK-DAG: weft.all_reduce max %{{.*}} over (x, y) {weft.unreplicated} : tensor<f32>
    %top = weft.reduce max %b dims [0, 1] : !t -> tensor<f32>
    // CHECK-DAG: weft.reduce_scatter sum %{{.*}} over x split 0 : tensor<8xf32> -> tensor<4xf32>
    %square = weft.dot "ij,ij->j" %a, %a : (!t, !t) -> tensor<8xf32>
    %split = weft.constraint %square [x] : tensor<8xf32>
    return %whole, %columns, %swapped, %top, %split : !t, !t, !t, tensor<f32>, tensor<8xf32>
  }
}

//--- padded.mlir
module attributes {weft.mesh = #weft.mesh<x=4>} {
  // CHECK: func @main(%arg0: tensor<2xf32>
  func.func @main(%a: tensor<5xf32> {weft.sharding = #weft.sharding<[x] padded>}) -> tensor<f32> {
    // The padding is not zero after exp, so it is masked just before it is read.
    // CHECK: %[[INFINITY:.*]] = weft.constant dense<0x7F800000>
    // CHECK: %[[EXP:.*]] = weft.exp
    // CHECK: %[[MASKED:.*]] = weft.select %{{.*}}, %[[EXP]], %[[INFINITY]]
    // CHECK: weft.reduce min %[[MASKED]]
    // CHECK: weft.all_reduce min
    %e = weft.exp %a : tensor<5xf32>
    %least = weft.reduce min %e dims [0] : tensor<5xf32> -> tensor<f32>
    return %least : tensor<f32>
  }
}

//--- early.mlir
module attributes {weft.mesh = #weft.mesh<x=2>} {
  func.func @main(%a: tensor<4xf32> {weft.sharding = #weft.sharding<[x]>}) -> tensor<4xf32> {
    // expected-error@+2 {{cannot run on the shards that it is given}}
    // expected-note@+1 {{run --weft-insert-reshards first}}
    %e = weft.exp %a : tensor<4xf32>
    return %e : tensor<4xf32>
  }
}
