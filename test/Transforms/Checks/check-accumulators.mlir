// RUN: weft-opt %s --weft-check-accumulators --verify-diagnostics

!t = tensor<4xbf16>
func.func @main(%zero: !t, %terms: tensor<16x4xbf16>) {
  %0:2 = weft.scan 16 carry(%zero, %zero) over(%terms) {weft.names = ["total", "stream"]} : (!t, !t, tensor<16x4xbf16>) -> (!t, !t) {
  ^bb0(%total: !t, %stream: !t, %term: !t):
    // expected-warning@+2 {{kept in 16 bits, which lose small terms: total}}
    // expected-note@+1 {{help: keep it in f32}}
    %sum = weft.add %total, %term : !t
    // What is added depends on the carry, so this is no sum of terms.
    %layer = weft.mul %stream, %term : !t
    %residual = weft.add %stream, %layer : !t
    weft.yield %sum, %residual : !t, !t
  }
  return
}
