// RUN: weft-opt %s --weft-split-reductions | FileCheck %s
// RUN: weft-compare %s

// CHECK: func @main
func.func @main(%a: tensor<32x9000xf32>, %b: tensor<10001xf32>) -> (tensor<32xf32>, tensor<f32>, tensor<f32>) {
  // There are rows enough to share.
  // CHECK-NEXT: weft.reduce sum %arg0 dims [1]
  %rows = weft.reduce sum %a dims [1] : tensor<32x9000xf32> -> tensor<32xf32>
  // CHECK-NEXT: %[[ROWS:.*]] = weft.reduce max %arg0 dims [1]
  // CHECK-NEXT: weft.reduce max %[[ROWS]] dims [0]
  %all = weft.reduce max %a dims [0, 1] : tensor<32x9000xf32> -> tensor<f32>
  // CHECK:      weft.pad %arg1
  // CHECK-NEXT: weft.reshape {{.*}} -> tensor<40x256xf32>
  // CHECK-NEXT: weft.reduce min {{.*}} dims [1]
  // CHECK-NEXT: weft.reduce min {{.*}} dims [0]
  %long = weft.reduce min %b dims [0] : tensor<10001xf32> -> tensor<f32>
  return %rows, %all, %long : tensor<32xf32>, tensor<f32>, tensor<f32>
}
