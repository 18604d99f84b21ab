// RUN: weft-opt %s --weft-set-target=gpu --weft-fuse-attention --split-input-file | FileCheck %s

!m = tensor<2x4x48xbf16>
!c = tensor<2x4x16xbf16>
!t = tensor<2x4x2x8xbf16>
!w = tensor<2x4x2x8xf32>
!r = tensor<2x4x2xf32>
// CHECK-LABEL: func @merged
// CHECK-NEXT:  %[[FORWARD:.*]]:2 = weft.fused_attention(%arg0)
// CHECK:       %[[JOINED:.*]] = weft.fused_attention(%arg0, %arg1, %[[FORWARD]]#1, %[[FORWARD]]#0)
// CHECK:         weft.reduce sum
// CHECK:         weft.attention_grad {{.*}} {weft.unreplicated}
// CHECK:         weft.concatenate
// CHECK:       }
// CHECK-NEXT:  return %[[JOINED]]
func.func @merged(%m: !m, %d: !t) -> !m {
  %0 = weft.slice %m start [0, 0, 16] stride [1, 1, 1] : !m -> !c
  %1 = weft.slice %m start [0, 0, 32] stride [1, 1, 1] : !m -> !c
  %2 = weft.slice %m start [0, 0, 0] stride [1, 1, 1] : !m -> !c
  %q = weft.reshape %0 : !c -> !t
  %k = weft.reshape %1 : !c -> !t
  %v = weft.reshape %2 : !c -> !t
  %out, %lse = weft.attention %q, %k, %v scale 1.0 : (!t, !t, !t) -> (!t, !r)
  // The product is taken in another shape.
  %3 = weft.reshape %out : !t -> !c
  %4 = weft.convert %3 : !c -> tensor<2x4x16xf32>
  %5 = weft.reshape %4 : tensor<2x4x16xf32> -> !w
  %6 = weft.convert %d : !t -> !w
  %7 = weft.mul %5, %6 : !w
  %delta = weft.reduce sum %7 dims [3] : !w -> !r
  %dq, %dk, %dv = weft.attention_grad %q, %k, %v, %d, %lse, %delta scale 1.0 {weft.unreplicated}
      : (!t, !t, !t, !t, !r, !r) -> (!t, !t, !t)
  %8 = weft.reshape %dq : !t -> !c
  %9 = weft.reshape %dk : !t -> !c
  %10 = weft.reshape %dv : !t -> !c
  %11 = weft.concatenate %10, %8, %9 dim 2 : (!c, !c, !c) -> !m
  return %11 : !m
}

// -----

!m = tensor<2x4x2x2x8xf32>
!c = tensor<2x4x1x2x8xf32>
!t = tensor<2x4x2x8xf32>
!r = tensor<2x4x2xf32>
// CHECK-LABEL: func @keys_and_values_alone
// CHECK-NEXT:  weft.fused_attention(%arg0, %arg1)
// CHECK:         weft.slice {{.*}} start [0, 0, 16]
// CHECK:         weft.slice {{.*}} start [0, 0, 0]
func.func @keys_and_values_alone(%q: !t, %m: !m) -> !t {
  %0 = weft.slice %m start [0, 0, 1, 0, 0] stride [1, 1, 1, 1, 1] : !m -> !c
  %1 = weft.slice %m start [0, 0, 0, 0, 0] stride [1, 1, 1, 1, 1] : !m -> !c
  %k = weft.reshape %0 : !c -> !t
  %v = weft.reshape %1 : !c -> !t
  %out, %lse = weft.attention %q, %k, %v scale 1.0 : (!t, !t, !t) -> (!t, !r)
  return %out : !t
}

// -----

!t = tensor<2x4x2x8xbf16>
!w = tensor<2x4x2x8xf32>
!m = tensor<2x4x4x8xf32>
!r = tensor<2x4x2xf32>
// The sum is widened and narrowed again, and neither is left.
// CHECK-LABEL: func @padded_terms
// CHECK-NEXT:  %[[STEP:.*]]:2 = weft.fused_attention
// CHECK:       }
// CHECK-NEXT:  %[[JOINED:.*]] = weft.reshape %[[STEP]]#1
// CHECK-NEXT:  return %[[STEP]]#0, %[[JOINED]]
func.func @padded_terms(%x: !t, %r: !r) -> (!t, tensor<2x4x4x8xbf16>) {
  %dq, %dk, %dv = weft.attention_grad %x, %x, %x, %x, %r, %r scale 1.0
      : (!t, !t, !t, !t, !r, !r) -> (!t, !t, !t)
  %zero = weft.constant dense<0.0> : tensor<f32>
  %0 = weft.convert %dk : !t -> !w
  %1 = weft.convert %dv : !t -> !w
  %2 = weft.pad %0, %zero start [0, 0, 0, 0] stride [1, 1, 1, 1] : (!w, tensor<f32>) -> !m
  %3 = weft.pad %1, %zero start [0, 0, 2, 0] stride [1, 1, 1, 1] : (!w, tensor<f32>) -> !m
  %4 = weft.add %2, %3 : !m
  %5 = weft.convert %4 : !m -> tensor<2x4x4x8xbf16>
  return %dq, %5 : !t, tensor<2x4x4x8xbf16>
}

// -----

!m = tensor<2x4x4x8xbf16>
!t = tensor<2x4x2x8xbf16>
!r = tensor<2x4x2xf32>
// CHECK-LABEL: func @slices_that_stay
// CHECK-NOT:   weft.fused_attention
// CHECK:       return
func.func @slices_that_stay(%x: !t, %turned: !m, %half: !m, %strided: !m,
                            %long: tensor<2x8x2x8xbf16>, %odd: tensor<2x4x20xbf16>)
    -> (!t, !t, !t, !t, !t) {
  // Something else reads a part.
  %0 = weft.slice %turned start [0, 0, 0, 0] stride [1, 1, 1, 1] : !m -> !t
  %1 = weft.slice %turned start [0, 0, 2, 0] stride [1, 1, 1, 1] : !m -> !t
  %2 = weft.neg %0 : !t
  %a:2 = weft.attention %x, %2, %1 scale 1.0 : (!t, !t, !t) -> (!t, !r)
  // Nothing reads a part.
  %3 = weft.slice %half start [0, 0, 2, 0] stride [1, 1, 1, 1] : !m -> !t
  %b:2 = weft.attention %x, %3, %3 scale 1.0 : (!t, !t, !t) -> (!t, !r)
  // The heads take turns.
  %4 = weft.slice %strided start [0, 0, 0, 0] stride [1, 1, 2, 1] : !m -> !t
  %5 = weft.slice %strided start [0, 0, 1, 0] stride [1, 1, 2, 1] : !m -> !t
  %c:2 = weft.attention %x, %4, %5 scale 1.0 : (!t, !t, !t) -> (!t, !r)
  // The tokens are cut.
  %6 = weft.slice %long start [0, 0, 0, 0] stride [1, 1, 1, 1] : tensor<2x8x2x8xbf16> -> !t
  %7 = weft.slice %long start [0, 4, 0, 0] stride [1, 1, 1, 1] : tensor<2x8x2x8xbf16> -> !t
  %d:2 = weft.attention %x, %6, %7 scale 1.0 : (!t, !t, !t) -> (!t, !r)
  // The heads would not start at multiples of 16 bytes.
  %8 = weft.slice %odd start [0, 0, 0] stride [1, 1, 1] : tensor<2x4x20xbf16> -> tensor<2x4x16xbf16>
  %9 = weft.slice %odd start [0, 0, 4] stride [1, 1, 1] : tensor<2x4x20xbf16> -> tensor<2x4x16xbf16>
  %10 = weft.reshape %8 : tensor<2x4x16xbf16> -> !t
  %11 = weft.reshape %9 : tensor<2x4x16xbf16> -> !t
  %e:2 = weft.attention %x, %10, %11 scale 1.0 : (!t, !t, !t) -> (!t, !r)
  return %a#0, %b#0, %c#0, %d#0, %e#0 : !t, !t, !t, !t, !t
}

// -----

!t = tensor<2x4x2x8xf32>
!m = tensor<2x4x4x8xf32>
!r = tensor<2x4x2xf32>
// CHECK-LABEL: func @joins_and_sums_that_stay
// CHECK-NOT:   weft.fused_attention
// CHECK:       return
func.func @joins_and_sums_that_stay(%x: !t, %d: !t, %r: !r)
    -> (!m, !t, tensor<2x4x2x16xf32>, !t, !r, tensor<2x4x6x8xf32>) {
  // The lse has a cotangent, and dk has another use.
  %0 = weft.mul %d, %x : !t
  %1 = weft.reduce sum %0 dims [3] : !t -> !r
  %2 = weft.sub %1, %r : !r
  %a:3 = weft.attention_grad %x, %x, %x, %d, %r, %2 scale 1.0 : (!t, !t, !t, !t, !r, !r) -> (!t, !t, !t)
  %3 = weft.concatenate %a#1, %a#2 dim 2 : (!t, !t) -> !m
  // The sums are of something else, and the heads would take turns.
  %4 = weft.mul %x, %x : !t
  %5 = weft.reduce sum %4 dims [3] : !t -> !r
  %b:3 = weft.attention_grad %x, %x, %x, %d, %r, %5 scale 1.0 : (!t, !t, !t, !t, !r, !r) -> (!t, !t, !t)
  %6 = weft.concatenate %b#1, %b#2 dim 3 : (!t, !t) -> tensor<2x4x2x16xf32>
  // The sums have another use, and dk and dv overlap.
  %7 = weft.reduce sum %0 dims [3] : !t -> !r
  %c:3 = weft.attention_grad %x, %x, %x, %d, %r, %7 scale 1.0 : (!t, !t, !t, !t, !r, !r) -> (!t, !t, !t)
  %8 = weft.add %c#1, %c#2 : !t
  // The join holds something else.
  %e:3 = weft.attention_grad %x, %x, %x, %d, %r, %r scale 1.0 : (!t, !t, !t, !t, !r, !r) -> (!t, !t, !t)
  %9 = weft.concatenate %x, %e#1, %e#2 dim 2 : (!t, !t, !t) -> tensor<2x4x6x8xf32>
  return %3, %a#1, %6, %8, %7, %9 : !m, !t, tensor<2x4x2x16xf32>, !t, !r, tensor<2x4x6x8xf32>
}
