// RUN: weft-opt %s --weft-simplify | FileCheck %s
// RUN: weft-compare %s

// CHECK: func @main(%[[X:.*]]: tensor<4x6xf32>, %[[H:.*]]: tensor<4xbf16>)
func.func @main(%x: tensor<4x6xf32>, %h: tensor<4xbf16>)
    -> (tensor<4x6xf32>, tensor<6x6xf32>, tensor<4xbf16>, tensor<4x6xf32>) {
  %flat = weft.reshape %x : tensor<4x6xf32> -> tensor<24xf32>
  %back = weft.reshape %flat : tensor<24xf32> -> tensor<4x6xf32>
  %one = weft.constant dense<1.0> : tensor<4x6xf32>
  %same = weft.mul %back, %one : tensor<4x6xf32>

  // CHECK-NEXT: %[[DOT:.*]] = weft.dot "ki,kj->ji" %[[X]], %[[X]]
  %t = weft.transpose %x dims [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
  %dot = weft.dot "ik,kj->ij" %t, %x : (tensor<6x4xf32>, tensor<4x6xf32>) -> tensor<6x6xf32>
  %dotT = weft.transpose %dot dims [1, 0] : tensor<6x6xf32> -> tensor<6x6xf32>

  %wide = weft.convert %h : tensor<4xbf16> -> tensor<4xf32>
  %narrow = weft.convert %wide : tensor<4xf32> -> tensor<4xbf16>

  // A rounding is kept.
  // CHECK-NEXT: weft.convert %[[X]] : tensor<4x6xf32> -> tensor<4x6xbf16>
  // CHECK-NEXT: %[[ROUNDED:.*]] = weft.convert
  %low = weft.convert %x : tensor<4x6xf32> -> tensor<4x6xbf16>
  %rounded = weft.convert %low : tensor<4x6xbf16> -> tensor<4x6xf32>

  // CHECK-NEXT: return %[[X]], %[[DOT]], %[[H]], %[[ROUNDED]]
  return %same, %dotT, %narrow, %rounded : tensor<4x6xf32>, tensor<6x6xf32>, tensor<4xbf16>, tensor<4x6xf32>
}
