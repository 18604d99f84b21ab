// RUN: weft-opt %s --weft-check-branches --split-input-file --verify-diagnostics

func.func @promoted(%p: tensor<i1>, %g: tensor<4xbf16>, %rate: tensor<4xf32>) {
  %i = weft.convert %p : tensor<i1> -> tensor<i32>
  // expected-error@+2 {{cond branches disagree on the dtype of 1 of 1 results}}
  // expected-note@+1 {{help: cast the false branch to bf16}}
  %0 = weft.switch %i : (tensor<i32>) -> tensor<4xf32> {
    // expected-note@+1 {{it became f32 here, in mul(bf16, f32)}}
    %wide = weft.convert %g promoted : tensor<4xbf16> -> tensor<4xf32>
    %update = weft.mul %wide, %rate : tensor<4xf32>
    %negated = weft.neg %update : tensor<4xf32>
    weft.yield %negated : tensor<4xf32>
  }, {
    weft.yield %g : tensor<4xbf16>
  }
  return
}

// -----

func.func @structure(%i: tensor<i32>) {
  // expected-error@+2 {{only the branch 1 has bias}}
  // expected-note@+1 {{help: give both the same tree}}
  weft.switch %i : (tensor<i32>) -> () {
    weft.yield {weft.names = []}
  }, {
    weft.yield {weft.names = ["bias"]} %i : tensor<i32>
  }
  return
}
