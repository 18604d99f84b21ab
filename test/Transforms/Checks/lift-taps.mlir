// RUN: weft-opt %s --weft-lift-taps | FileCheck %s
// RUN: weft-compare %s

// CHECK:     func @main{{.*}} -> (tensor<4xf32>, tensor<3x4xf32> {weft.name = "tap.h"}, tensor<4xf32> {weft.name = "tap.h'"})
// CHECK-NOT: weft.tap
func.func @main(%x: tensor<4xf32>, %scales: tensor<3x4xf32>) -> tensor<4xf32> {
  %0 = weft.scan 3 carry(%x) over(%scales) : (tensor<4xf32>, tensor<3x4xf32>) -> tensor<4xf32> {
  ^bb0(%h: tensor<4xf32>, %scale: tensor<4xf32>):
    %seen = weft.tap "h" value %h : tensor<4xf32>
    %next = weft.mul %seen, %scale : tensor<4xf32>
    weft.yield %next : tensor<4xf32>
  }
  %1 = weft.tap "h" value %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
