// RUN: weft-opt %s --split-input-file --weft-round-activations | FileCheck %s

!narrow = tensor<8x8xbf16>
!wide = tensor<8x8xf32>
module attributes {weft.round_activations} {
  // CHECK-LABEL: func @main
  func.func @main(%x: !narrow, %w: !narrow, %bias: tensor<8xf32>) -> (!wide, !narrow, !wide) {
    // Logits keep their type, but hold only bf16's values.
    // CHECK-NEXT: %[[LOGITS:.*]] = weft.dot "mk,kn->mn"
    // CHECK-NEXT: %[[ROUNDED:.*]] = weft.convert %[[LOGITS]] : tensor<8x8xf32> -> tensor<8x8xbf16>
    // CHECK-NEXT: %[[WIDENED:.*]] = weft.convert %[[ROUNDED]]
    %logits = weft.dot "mk,kn->mn" %x, %w : (!narrow, !narrow) -> !wide

    // A layer is rounded once, after its bias. Only that is rounded before.
    // CHECK-NEXT: %[[PRODUCT:.*]] = weft.dot "mk,nk->mn"
    // CHECK:      weft.convert %arg2 : tensor<8xf32> -> tensor<8xbf16>
    // CHECK:      weft.add %[[PRODUCT]],
    %product = weft.dot "mk,nk->mn" %x, %w : (!narrow, !narrow) -> !wide
    %spread = weft.broadcast %bias dims [1] : tensor<8xf32> -> !wide
    %sum = weft.add %product, %spread : !wide
    %layer = weft.convert %sum : !wide -> !narrow

    // CHECK:      %[[GRADIENT:.*]] = weft.dot "km,kn->mn"
    // CHECK-NEXT: return %[[WIDENED]], %{{.*}}, %[[GRADIENT]]
    %gradient = weft.dot "km,kn->mn" %x, %w {weft.phase = "backward"} : (!narrow, !narrow) -> !wide
    return %logits, %layer, %gradient : !wide, !narrow, !wide
  }
}

// -----

// Nothing is narrowed unasked.
// CHECK-LABEL: func @main
// CHECK-NOT:   weft.convert
func.func @main(%x: tensor<8x8xbf16>) -> tensor<8x8xf32> {
  %0 = weft.dot "mk,kn->mn" %x, %x : (tensor<8x8xbf16>, tensor<8x8xbf16>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
