// RUN: weft-opt %s --weft-watch-finite | FileCheck %s
// RUN: weft-compare %s

// CHECK:      tensor<i32> {weft.name = "non_finite"
// CHECK-SAME: "the argument 'arg0' holds an infinity"
// CHECK-SAME: "log made an infinity" at "{{[^"]*}}watch-finite.mlir" : [[@LINE+4]] :
// CHECK-SAME: "log made a NaN"
module attributes {weft.check_finite, weft.mesh = #weft.mesh<x=4>} {
  func.func @main(%x: tensor<7xf32> {weft.sharding = #weft.sharding<[x] padded>}) -> tensor<7xf32> {
    %0 = weft.log %x : tensor<7xf32>
    return %0 : tensor<7xf32>
  }
}
