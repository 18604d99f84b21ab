// RUN: split-file %s %t
// RUN: weft-opt %t/sum.mlir --weft-expand-per-device | FileCheck %t/sum.mlir
// RUN: weft-opt %t/sum.mlir --weft-prepare --weft-shard | FileCheck %t/sum.mlir --check-prefix=LOCAL
// RUN: weft-compare %t/sum.mlir
// RUN: weft-opt %t/varies.mlir --weft-expand-per-device --verify-diagnostics

//--- sum.mlir
module attributes {weft.mesh = #weft.mesh<x=2>} {
  // CHECK: %[[PARTS:.*]] = weft.pin %{{.*}} x dim 0 : tensor<2x3xf32>
  // CHECK: %[[EXP:.*]] = weft.exp %[[PARTS]]
  // CHECK: weft.reduce sum %[[EXP]] dims [0]
  // LOCAL: weft.exp %{{.*}} : tensor<1x3xf32>
  // LOCAL: weft.all_reduce sum %{{.*}} over x
  func.func @main(%a: tensor<6xf32>) -> tensor<3xf32> {
    %0 = weft.per_device x(%a) splits [0] joins [-1] : (tensor<6xf32>) -> tensor<3xf32> {
    ^bb0(%part: tensor<3xf32>):
      %e = weft.exp %part : tensor<3xf32>
      %sum = weft.all_reduce sum %e over x : tensor<3xf32> -> tensor<3xf32>
      weft.yield %sum : tensor<3xf32>
    }
    return %0 : tensor<3xf32>
  }
}

//--- varies.mlir
module attributes {weft.mesh = #weft.mesh<x=2>} {
  func.func @main() -> tensor<i32> {
    // expected-error@+2 {{declared replicated may differ along 'x'}}
    // expected-note@+1 {{help: give it a sharding with 'x'}}
    %0 = weft.per_device x() splits [] joins [-1] : () -> tensor<i32> {
      // expected-note@+1 {{it depends on this axis_index}}
      %position = weft.axis_index x : tensor<i32>
      weft.yield %position : tensor<i32>
    }
    return %0 : tensor<i32>
  }
}
