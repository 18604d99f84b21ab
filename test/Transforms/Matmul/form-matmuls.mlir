// RUN: weft-opt %s --split-input-file --weft-set-target=gpu --weft-form-matmuls | FileCheck %s

!narrow = tensor<8x8xbf16>
!wide = tensor<8x8xf32>
// The f32 product is only rounded, so it is no result.
// CHECK-LABEL: func @main
// CHECK-NEXT:  weft.matmul(%arg0, %arg1, %{{.*}}) : {{.*}} -> (tensor<8x8xbf16>, tensor<8x8xbf16>) {
// CHECK:       %[[SAVED:.*]] = weft.convert {{.*}} -> tensor<8x8xbf16>
// CHECK:       %[[ACTIVE:.*]] = weft.tanh %[[SAVED]]
// CHECK:       weft.yield %[[SAVED]], %[[ACTIVE]]
// CHECK-NEXT:  }
// CHECK-NEXT:  return
func.func @main(%x: !narrow, %w: !narrow, %bias: tensor<8xf32>, %scale: tensor<8xf32>) -> (!narrow, !narrow) {
  %0 = weft.dot "mk,kn->mn" %x, %w : (!narrow, !narrow) -> !wide
  %columns = weft.broadcast %bias dims [1] : tensor<8xf32> -> !wide
  %1 = weft.add %0, %columns : !wide
  %rows = weft.broadcast %scale dims [0] : tensor<8xf32> -> !wide
  %2 = weft.mul %1, %rows : !wide
  %saved = weft.convert %2 : !wide -> !narrow
  %active = weft.tanh %saved : !narrow
  return %saved, %active : !narrow, !narrow
}

// -----

// A gated pair reads two columns of the product.
// CHECK-LABEL: func @main
// CHECK-NEXT:  weft.matmul(%arg0, %arg1) : {{.*}} -> tensor<4x16xf32> {
// CHECK:       weft.mul
// CHECK-NEXT:  weft.yield
func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x32xf32>) -> tensor<4x16xf32> {
  %0 = weft.dot "mk,kn->mn" %x, %w : (tensor<4x8xf32>, tensor<8x32xf32>) -> tensor<4x32xf32>
  %gate = weft.slice %0 start [0, 0] stride [1, 1] : tensor<4x32xf32> -> tensor<4x16xf32>
  %up = weft.slice %0 start [0, 16] stride [1, 1] : tensor<4x32xf32> -> tensor<4x16xf32>
  %1 = weft.mul %gate, %up : tensor<4x16xf32>
  return %1 : tensor<4x16xf32>
}

// -----

!gradient = tensor<8x64xf32>
// A weight's gradient also gives its bias's, and the sums of groups of squares.
// CHECK-LABEL: func @main
// CHECK-NEXT:  %[[ALL:.*]]:3 = weft.matmul(%arg0, %arg1) : {{.*}} -> (tensor<8x64xf32>, tensor<16xf32>, tensor<64xf32>) {
// CHECK:       %[[TOTAL:.*]] = weft.reduce sum %[[ALL]]#1
// CHECK:       return %[[ALL]]#0, %[[ALL]]#2, %[[TOTAL]]
func.func @main(%x: tensor<16x8xbf16>, %d: tensor<16x64xbf16>) -> (!gradient, tensor<64xf32>, tensor<f32>) {
  %0 = weft.dot "km,kn->mn" %x, %d : (tensor<16x8xbf16>, tensor<16x64xbf16>) -> !gradient
  %wide = weft.convert %d : tensor<16x64xbf16> -> tensor<16x64xf32>
  %bias = weft.reduce sum %wide dims [0] : tensor<16x64xf32> -> tensor<64xf32>
  %squares = weft.mul %0, %0 : !gradient
  %total = weft.reduce sum %squares dims [0, 1] : !gradient -> tensor<f32>
  return %0, %bias, %total : !gradient, tensor<64xf32>, tensor<f32>
}

// -----

// A tile does not hold a whole row.
// CHECK-LABEL: func @main
// CHECK:       weft.dot
// CHECK-NEXT:  weft.yield
// CHECK:       weft.reduce max
func.func @main(%x: tensor<8x8xf32>) -> tensor<8xf32> {
  %0 = weft.dot "mk,kn->mn" %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = weft.reduce max %0 dims [1] : tensor<8x8xf32> -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
