// RUN: weft-opt %s --weft-quantize-matmuls --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<4x32xbf16>
!w = tensor<32x32xbf16>
!y = tensor<4x32xf32>

// CHECK-LABEL: func @rows_and_weights_have_scales_but_weight_gradients_stay
// CHECK:      weft.reduce max {{.*}} dims [1] : tensor<4x32xf32> -> tensor<4xf32>
// CHECK:      %[[X:.*]] = weft.convert {{.*}} -> tensor<4x32xf8E4M3FN>
// CHECK:      weft.reduce max {{.*}} dims [0, 1] : tensor<32x32xf32> -> tensor<f32>
// CHECK:      %[[W:.*]] = weft.convert {{.*}} -> tensor<32x32xf8E4M3FN>
// CHECK:      %[[PRODUCT:.*]] = weft.dot "ik,kj->ij" %[[X]], %[[W]]
// CHECK:      weft.mul %[[PRODUCT]]
// CHECK:      weft.dot "ik,ij->kj" %arg0, %arg0
module attributes {weft.fp8_matmuls} {
  func.func @rows_and_weights_have_scales_but_weight_gradients_stay(%x: !x {weft.batch}, %w: !w)
      -> (!y, tensor<32x32xf32>) {
    %y = weft.dot "ik,kj->ij" %x, %w : (!x, !w) -> !y
    %dw = weft.dot "ik,ij->kj" %x, %x : (!x, !x) -> tensor<32x32xf32>
    return %y, %dw : !y, tensor<32x32xf32>
  }
}

// -----

!x = tensor<4x32xf32>

// CHECK-LABEL: func @logits_stay
// CHECK-NOT:   f8E4M3FN
module attributes {weft.fp8_matmuls} {
  // expected-warning @below {{no matmul runs in fp8}}
  // expected-note @below {{help: it takes one of activations and a weight}}
  func.func @logits_stay(%x: !x {weft.batch}, %w: tensor<32x32xf32>) -> tensor<4xf32> {
    %logits = weft.dot "ik,kj->ij" %x, %w : (!x, tensor<32x32xf32>) -> !x
    %weights = weft.exp %logits : !x
    %totals = weft.reduce sum %weights dims [1] : !x -> tensor<4xf32>
    return %totals : tensor<4xf32>
  }
}
