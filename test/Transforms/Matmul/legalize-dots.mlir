// RUN: weft-opt %s --weft-legalize-dots | FileCheck %s
// RUN: weft-compare %s

// CHECK: func @main
func.func @main(%a: tensor<4x3x5xf32>, %h: tensor<4x5xf16>, %v: tensor<5xf32>, %n: tensor<4x5xi32>)
    -> (tensor<3x4x4xf32>, tensor<5x4x4xf32>, tensor<4x4xf32>, tensor<4x3xf32>, tensor<4x4xi32>) {
  // Strides express a batch in the middle, and a transposed operand.
  // CHECK-NEXT: weft.dot "mbk,nbk->bmn" %arg0, %arg0
  %0 = weft.dot "mbk,nbk->bmn" %a, %a : (tensor<4x3x5xf32>, tensor<4x3x5xf32>) -> tensor<3x4x4xf32>
  // They cannot express an innermost batch.
  // CHECK-COUNT-2: weft.transpose %arg0
  // CHECK-NEXT: weft.dot "bmk,bkn->bmn"
  %1 = weft.dot "mkb,nkb->bmn" %a, %a : (tensor<4x3x5xf32>, tensor<4x3x5xf32>) -> tensor<5x4x4xf32>
  // CHECK: weft.dot "mk,nk->mn" {{.*}} (tensor<4x5xf32>, tensor<4x5xf32>)
  %2 = weft.dot "mk,nk->mn" %h, %h : (tensor<4x5xf16>, tensor<4x5xf16>) -> tensor<4x4xf32>
  // CHECK-NOT: weft.dot
  // CHECK: weft.reduce sum {{.*}} dims [2] : tensor<4x3x5xf32>
  %3 = weft.dot "abk,k->ab" %a, %v : (tensor<4x3x5xf32>, tensor<5xf32>) -> tensor<4x3xf32>
  // CHECK-NOT: weft.dot
  // CHECK: weft.reduce sum {{.*}} dims [2] : tensor<4x4x5xi32>
  %4 = weft.dot "mk,nk->mn" %n, %n : (tensor<4x5xi32>, tensor<4x5xi32>) -> tensor<4x4xi32>
  return %0, %1, %2, %3, %4 : tensor<3x4x4xf32>, tensor<5x4x4xf32>, tensor<4x4xf32>, tensor<4x3xf32>, tensor<4x4xi32>
}
