// RUN: weft-opt %s --weft-simplify | FileCheck %s

// A loop that counts through its stacks is a scan again, here from the last row.
// CHECK:     weft.scan 3 reverse carry(%{{.*}}) over(%arg0)
// CHECK-NOT: weft.dynamic_slice
// CHECK:     weft.yield
// Another stays as it is.
// CHECK:     weft.while
func.func @main(%rows: tensor<3x4xf32>, %x: tensor<4xf32>) -> (tensor<3x4xf32>, tensor<4xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %last = stablehlo.constant dense<2> : tensor<i32>
  %empty = stablehlo.constant dense<0.0> : tensor<3x4xf32>
  %0:4 = stablehlo.while(%all = %rows, %i = %zero, %y = %x, %ys = %empty) : tensor<3x4xf32>, tensor<i32>, tensor<4xf32>, tensor<3x4xf32>
  cond {
    %end = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %at = stablehlo.subtract %last, %i : tensor<i32>
    %row = stablehlo.dynamic_slice %all, %at, %zero, sizes = [1, 4] : (tensor<3x4xf32>, tensor<i32>, tensor<i32>) -> tensor<1x4xf32>
    %flat = stablehlo.reshape %row : (tensor<1x4xf32>) -> tensor<4xf32>
    %next = stablehlo.multiply %y, %flat : tensor<4xf32>
    %kept = stablehlo.broadcast_in_dim %next, dims = [1] : (tensor<4xf32>) -> tensor<1x4xf32>
    %stack = stablehlo.dynamic_update_slice %ys, %kept, %at, %zero : (tensor<3x4xf32>, tensor<1x4xf32>, tensor<i32>, tensor<i32>) -> tensor<3x4xf32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %all, %j, %next, %stack : tensor<3x4xf32>, tensor<i32>, tensor<4xf32>, tensor<3x4xf32>
  }
  %1 = stablehlo.while(%y = %0#2) : tensor<4xf32>
  cond {
    %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %top = stablehlo.reduce(%y init: %low) applies stablehlo.maximum across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
    %more = stablehlo.is_finite %top : (tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.composite "test.grow" %y {decomposition = @grow} : (tensor<4xf32>) -> tensor<4xf32>
    stablehlo.return %next : tensor<4xf32>
  }
  return %0#3, %1 : tensor<3x4xf32>, tensor<4xf32>
}

func.func private @grow(%y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.exponential %y : tensor<4xf32>
  return %0 : tensor<4xf32>
}
