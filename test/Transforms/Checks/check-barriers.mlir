// RUN: weft-opt %s --weft-check-barriers --verify-diagnostics

func.func @main(%w: tensor<4xbf16>, %x: tensor<2xf32>, %n: tensor<i32>) {
  %mixed:3 = weft.barrier(%w, %x, %n) : (tensor<4xbf16>, tensor<2xf32>, tensor<i32>) -> (tensor<4xbf16>, tensor<2xf32>, tensor<i32>)
  // expected-error@+2 {{operand f32, result bf16: #1}}
  // expected-note@+1 {{help: cast the operand to bf16}}
  %wrong:3 = weft.barrier(%w, %x, %n) : (tensor<4xbf16>, tensor<2xf32>, tensor<i32>) -> (tensor<4xbf16>, tensor<2xbf16>, tensor<i32>)
  return
}
