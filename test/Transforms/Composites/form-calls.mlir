// RUN: weft-opt %s --weft-form-calls --split-input-file | FileCheck %s

// CHECK-LABEL: @inlines_an_op_without_a_kernel_for_the_target
// CHECK-NEXT: %[[ORDER:.*]] = weft.call "weft.argsort"(%arg0) {{.*}}descending = 1
// CHECK-NEXT: return %[[ORDER]]
func.func @inlines_an_op_without_a_kernel_for_the_target(%x: tensor<4xf32>) -> tensor<4xi32> {
  %0 = weft.composite "f"(%x) rule "n -> n" {cuda = #weft.cuda<"source" blocks "n" threads 32>}
      : (tensor<4xf32>) -> tensor<4xi32> {
  ^bb0(%in: tensor<4xf32>):
    %out = weft.argsort %in descending : tensor<4xf32> -> tensor<4xi32>
    weft.yield %out : tensor<4xi32>
  }
  return %0 : tensor<4xi32>
}

// -----

// CHECK-LABEL: @takes_examples_for_rows
// CHECK-NEXT: weft.call "f"(%arg0) {{.*}}options = {d = 4 : i64, rows = 6 : i64}
func.func @takes_examples_for_rows(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = weft.composite "f"(%x) rule "#0 ... d -> #0 ... d" splits ["..."] {host}
      : (tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  ^bb0(%in: tensor<2x3x4xf32>):
    weft.yield %in : tensor<2x3x4xf32>
  }
  return %0 : tensor<2x3x4xf32>
}

// -----

// CHECK-LABEL: @loops_over_other_examples
// CHECK-NEXT: weft.scan 2 carry() over(%arg0)
// CHECK-NEXT: ^bb0(%[[ROW:.*]]: tensor<4xf32>)
// CHECK-NEXT: weft.call "f"(%[[ROW]], %arg1)
func.func @loops_over_other_examples(%x: tensor<2x4xf32>, %w: tensor<4xf32>) -> tensor<2x4xf32> {
  %0 = weft.composite "f"(%x, %w) rule "#0 d, d -> #0 d" {host}
      : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32> {
  ^bb0(%in: tensor<2x4xf32>, %shared: tensor<4xf32>):
    weft.yield %in : tensor<2x4xf32>
  }
  return %0 : tensor<2x4xf32>
}
