// RUN: split-file %s %t
// RUN: weft-opt %t/chain.mlir --weft-autodiff --weft-simplify | FileCheck %t/chain.mlir
// RUN: weft-opt %t/sums.mlir --weft-autodiff | FileCheck %t/sums.mlir
// RUN: weft-opt %t/missing.mlir --weft-autodiff --verify-diagnostics
// RUN: weft-compare %t/chain.mlir
// RUN: weft-compare %t/sums.mlir

//--- chain.mlir
// Only the wanted gradient is built, and it is sharded like its input.
// CHECK:      func @main(%[[X:.*]]: tensor<8x6xf32>, %[[W:.*]]: tensor<6x4xf32>, %[[SEED:.*]]: tensor<8x4xf32>)
// CHECK-NEXT: %[[Y:.*]] = weft.dot "ik,kj->ij" %[[X]], %[[W]]
// CHECK-NEXT: %[[E:.*]] = weft.exp %[[Y]]
// CHECK-NEXT: %[[D:.*]] = weft.mul %[[SEED]], %[[E]]
// CHECK-NEXT: %[[G:.*]] = weft.dot "ik,ij->kj" %[[X]], %[[D]]
// CHECK-NEXT: %[[R:.*]] = weft.shard_like %[[G]], %[[W]]
// CHECK-NEXT: return %[[R]]
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>, %seed: tensor<8x4xf32>) -> tensor<6x4xf32> {
  %y = weft.dot "ik,kj->ij" %x, %w : (tensor<8x6xf32>, tensor<6x4xf32>) -> tensor<8x4xf32>
  %e = weft.exp %y : tensor<8x4xf32>
  %g = weft.grad (%e) seeds (%seed) by (%w) : (tensor<8x4xf32>) by (tensor<6x4xf32>)
  return %g : tensor<6x4xf32>
}

//--- sums.mlir
// Two uses of a bf16 value are summed in f32; the stopped third adds nothing.
// CHECK-COUNT-2: weft.convert {{.*}} -> tensor<4xf32>
// CHECK-NEXT:    weft.add {{.*}} : tensor<4xf32>
// CHECK-NEXT:    weft.convert {{.*}} -> tensor<4xbf16>
// CHECK-NEXT:    weft.shard_like
// CHECK-NEXT:    return
func.func @main(%x: tensor<4xbf16>, %seed: tensor<4xbf16>) -> tensor<4xbf16> {
  %v = weft.grad_input %x : tensor<4xbf16>
  %twice = weft.add %v, %v : tensor<4xbf16>
  %stopped = weft.stop_gradient %v : tensor<4xbf16>
  %y = weft.add %twice, %stopped : tensor<4xbf16>
  %g = weft.grad (%y) seeds (%seed) by (%v) : (tensor<4xbf16>) by (tensor<4xbf16>)
  return %g : tensor<4xbf16>
}

//--- missing.mlir
func.func @main(%x: tensor<4xbf16>, %seed: tensor<4xf16>) -> tensor<4xbf16> {
  // expected-error@+2 {{weft.bitcast has no derivative}}
  // expected-note@+1 {{help: use stopGradient}}
  %y = weft.bitcast %x : tensor<4xbf16> -> tensor<4xf16>
  %g = weft.grad (%y) seeds (%seed) by (%x) : (tensor<4xf16>) by (tensor<4xbf16>)
  return %g : tensor<4xbf16>
}
