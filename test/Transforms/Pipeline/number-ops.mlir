// RUN: weft-opt %s --weft-number-ops --split-input-file --verify-diagnostics | FileCheck %s

module attributes {weft.mesh = #weft.mesh<stage=2>} {
  // CHECK: func @main({{.*}} attributes {weft.marks = [array<i64: 2>]}
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    // CHECK-NEXT: weft.exp {{.*}} {weft.position = array<i64: 1, 0>}
    %0 = weft.exp %x : tensor<4xf32>
    weft.end_stage
    // CHECK-NEXT: weft.tanh {{.*}} {weft.position = array<i64: 3, 0>}
    %1 = weft.tanh %0 : tensor<4xf32>
    return %1 : tensor<4xf32>
  }
}

// -----

// Without a pipeline, a mark means nothing.
// CHECK:     func @main
// CHECK-NOT: weft.end_stage
func.func @main() {
  weft.end_stage
  return
}

// -----

module attributes {weft.mesh = #weft.mesh<stage=3>} {
  func.func @main() {
    // expected-error@+2 {{3 stages need 2 boundaries, but endStage marks 1}}
    // expected-note@+1 {{mark more places, or none to let Weft choose}}
    weft.end_stage
    return
  }
}
