// RUN: weft-opt %s --weft-infer-splits --split-input-file | FileCheck %s

// CHECK-LABEL: @follows_a_factor_through_reshapes
// CHECK: splits ["b", "s", "d"]
func.func @follows_a_factor_through_reshapes(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = weft.composite "f"(%x) rule "b s d -> b s d" : (tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  ^bb0(%in: tensor<2x3x4xf32>):
    %flat = weft.reshape %in : tensor<2x3x4xf32> -> tensor<24xf32>
    %one = weft.constant dense<1.0> : tensor<24xf32>
    %sum = weft.add %flat, %one : tensor<24xf32>
    %out = weft.reshape %sum : tensor<24xf32> -> tensor<2x3x4xf32>
    weft.yield %out : tensor<2x3x4xf32>
  }
  return %0 : tensor<2x3x4xf32>
}

// -----

// CHECK-LABEL: @keeps_whole_what_an_iota_counts
// CHECK: splits ["b"]
func.func @keeps_whole_what_an_iota_counts(%x: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %0 = weft.composite "f"(%x) rule "b s -> b s" : (tensor<4x4xi32>) -> tensor<4x4xi32> {
  ^bb0(%in: tensor<4x4xi32>):
    %place = weft.iota dim 1 : tensor<4x4xi32>
    %out = weft.add %in, %place : tensor<4x4xi32>
    weft.yield %out : tensor<4x4xi32>
  }
  return %0 : tensor<4x4xi32>
}

// -----

// CHECK-LABEL: @splits_a_sum_only_if_its_terms_add_up
// CHECK: "scaled"{{.*}} splits ["n"]
// CHECK: "shifted"{{.*}} splits []
func.func @splits_a_sum_only_if_its_terms_add_up(%x: tensor<4xf32>, %s: tensor<f32>) {
  %0 = weft.composite "scaled"(%x, %s) rule "n, -> " : (tensor<4xf32>, tensor<f32>) -> tensor<f32> {
  ^bb0(%in: tensor<4xf32>, %by: tensor<f32>):
    %sum = weft.reduce sum %in dims [0] : tensor<4xf32> -> tensor<f32>
    %out = weft.mul %by, %sum : tensor<f32>
    weft.yield %out : tensor<f32>
  }
  %1 = weft.composite "shifted"(%x, %s) rule "n, -> " splits ["n"]
      : (tensor<4xf32>, tensor<f32>) -> tensor<f32> {
  ^bb0(%in: tensor<4xf32>, %by: tensor<f32>):
    %sum = weft.reduce sum %in dims [0] : tensor<4xf32> -> tensor<f32>
    %out = weft.add %sum, %by : tensor<f32>
    weft.yield %out : tensor<f32>
  }
  return
}
