// RUN: weft-opt %s --weft-check-carries --verify-diagnostics
// RUN: not weft-opt %s --weft-autodiff 2>&1 | FileCheck %s

// No other pass runs on such a loop.
// CHECK: joins values of different types
func.func @main(%x: tensor<8xbf16>, %scales: tensor<3x8xf32>) {
  // expected-error@+2 {{first value bf16, next value f32: hidden}}
  // expected-note@+1 {{help: cast the next value to bf16}}
  %0 = weft.scan 3 carry(%x) over(%scales) {weft.names = ["hidden"]} : (tensor<8xbf16>, tensor<3x8xf32>) -> tensor<8xbf16> {
  ^bb0(%h: tensor<8xbf16>, %scale: tensor<8xf32>):
    // expected-note@+1 {{it became f32 here, in mul(bf16, f32)}}
    %wide = weft.convert %h promoted : tensor<8xbf16> -> tensor<8xf32>
    %next = weft.mul %wide, %scale : tensor<8xf32>
    weft.yield %next : tensor<8xf32>
  }
  return
}
