// RUN: weft-opt %s --weft-legalize-collectives | FileCheck %s

module attributes {weft.mesh = #weft.mesh<x=2>} {
  // CHECK: func @main
  func.func @main(%a: tensor<3x4xf32>, %n: tensor<4xi16>, %p: tensor<4xi1>)
      -> (tensor<6x4xf32>, tensor<3x8xf32>, tensor<3x2xf32>, tensor<4xi16>, tensor<4xi1>, tensor<3x4xf32>)
      attributes {weft.partitioned} {
    // CHECK-NEXT: weft.all_gather %arg0 over x join 0
    %0 = weft.all_gather %a over x join 0 : tensor<3x4xf32> -> tensor<6x4xf32>
    // CHECK: weft.all_gather {{.*}} join 0 : tensor<1x12xf32> -> tensor<2x12xf32>
    // CHECK: weft.transpose {{.*}} -> tensor<3x2x4xf32>
    %1 = weft.all_gather %a over x join 1 : tensor<3x4xf32> -> tensor<3x8xf32>
    // CHECK: weft.transpose {{.*}} -> tensor<2x3x2xf32>
    // CHECK: weft.reduce_scatter sum {{.*}} split 0 : tensor<2x6xf32> -> tensor<1x6xf32>
    %2 = weft.reduce_scatter sum %a over x split 1 : tensor<3x4xf32> -> tensor<3x2xf32>
    // CHECK: weft.all_reduce sum {{.*}} -> tensor<4xi32>
    %3 = weft.all_reduce sum %n over x : tensor<4xi16> -> tensor<4xi16>
    // CHECK: weft.all_reduce min {{.*}} -> tensor<4xui8>
    %4 = weft.all_reduce min %p over x : tensor<4xi1> -> tensor<4xi1>
    // CHECK: weft.all_reduce max {{.*}} -> tensor<3x4xi32>
    %5 = weft.all_reduce max %a over x : tensor<3x4xf32> -> tensor<3x4xf32>
    return %0, %1, %2, %3, %4, %5
        : tensor<6x4xf32>, tensor<3x8xf32>, tensor<3x2xf32>, tensor<4xi16>, tensor<4xi1>, tensor<3x4xf32>
  }
}
