// RUN: weft-opt %s --split-input-file --verify-diagnostics

!t = tensor<2x4x2x8xf32>
func.func @main(%x: !t) {
  // expected-error@+1 {{expected one attention or attention_grad that is not empty}}
  %0 = weft.fused_attention(%x) : (!t) -> !t {
  ^bb0(%a: !t):
    weft.yield %a : !t
  }
  return
}

// -----

!t = tensor<2x4x2x8xf32>
!r = tensor<2x4x2xf32>
func.func @main(%x: !t) {
  // expected-error@+1 {{expected the inputs to be attention's operands in order}}
  %0:2 = weft.fused_attention(%x, %x, %x) : (!t, !t, !t) -> (!t, !r) {
  ^bb0(%q: !t, %k: !t, %v: !t):
    %1 = weft.neg %v : !t
    %out, %lse = weft.attention %q, %k, %1 scale 1.0 : (!t, !t, !t) -> (!t, !r)
    weft.yield %out, %lse : !t, !r
  }
  return
}

// -----

!t = tensor<2x4x2x8xf32>
!r = tensor<2x4x2xf32>
func.func @main(%x: !t) {
  // expected-error@+1 {{expected the results to be attention's in order}}
  %0:2 = weft.fused_attention(%x, %x, %x) : (!t, !t, !t) -> (!t, !r) {
  ^bb0(%q: !t, %k: !t, %v: !t):
    %out, %lse = weft.attention %q, %k, %v scale 1.0 : (!t, !t, !t) -> (!t, !r)
    %1 = weft.neg %out : !t
    weft.yield %1, %lse : !t, !r
  }
  return
}
