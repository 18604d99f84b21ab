// RUN: weft-opt %s --weft-raise-attention --weft-simplify --split-input-file | FileCheck %s
// test/Python/test_attention.py compares the values of many spellings with JAX's.

!x = tensor<2x4x8xf32>
!s = tensor<2x4x4xf32>
!r = tensor<2x4xf32>
// CHECK-LABEL: func @causal
// CHECK-NOT:   weft.exp
// CHECK:       weft.attention {{.*}} causal
// CHECK-NOT:   weft.dot
module attributes {weft.raise_attention} {
  func.func @causal(%q: !x, %k: !x, %v: !x) -> !x {
    %scores = weft.dot "bqd,bkd->bqk" %q, %k : (!x, !x) -> !s
    %query = weft.iota dim 1 : tensor<2x4x4xi32>
    %key = weft.iota dim 2 : tensor<2x4x4xi32>
    %sees = weft.compare ge, %query, %key : tensor<2x4x4xi32>
    %fill = weft.constant dense<-1.0e30> : !s
    %masked = weft.select %sees, %scores, %fill : !s
    %e = weft.exp %masked : !s
    %z = weft.reduce sum %e dims [2] : !s -> !r
    %spread = weft.broadcast %z dims [0, 1] : !r -> !s
    %weights = weft.div %e, %spread : !s
    %out = weft.dot "bqk,bkd->bqd" %weights, %v : (!s, !x) -> !x
    return %out : !x
  }
}

// -----

!x = tensor<2x4x8xf32>
!s = tensor<2x4x4xf32>
!r = tensor<2x4xf32>
// CHECK:       weft.unfused = [#weft.origin<"its weights or their gradient are changed, as by dropout"
// CHECK-LABEL: func @dropout
// CHECK-NOT:   weft.attention
module attributes {weft.raise_attention} {
  func.func @dropout(%q: !x, %k: !x, %v: !x, %kept: !s) -> !x {
    %scores = weft.dot "bqd,bkd->bqk" %q, %k : (!x, !x) -> !s
    %e = weft.exp %scores : !s
    %z = weft.reduce sum %e dims [2] : !s -> !r
    %spread = weft.broadcast %z dims [0, 1] : !r -> !s
    %weights = weft.div %e, %spread : !s
    %dropped = weft.mul %weights, %kept : !s
    %out = weft.dot "bqk,bkd->bqd" %dropped, %v : (!s, !x) -> !x
    return %out : !x
  }
}
