// RUN: weft-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{yields its results}}
  %0 = weft.composite "f"(%x) rule "n -> n" : (tensor<4xf32>) -> tensor<4xi32> {
  ^bb0(%in: tensor<4xf32>):
    weft.yield %in : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{but it has shape [4]}}
  %0 = weft.composite "f"(%x) rule "b n -> n" : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%in: tensor<4xf32>):
    weft.yield %in : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{there is no library op 'weft.magic'}}
  %0 = weft.composite "weft.magic"(%x) rule "n -> n" : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%in: tensor<4xf32>):
    weft.yield %in : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{expected the rule}}
  %0 = weft.composite "weft.prefix_sum"(%x) rule "n -> n" : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%in: tensor<4xf32>):
    weft.yield %in : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{the results that 'weft.top_k' gives, starting with i32[2]}}
  %0 = weft.call "weft.top_k"(%x) {bytes = 1.0, options = {count = 2}} : (tensor<4xf32>) -> tensor<3xi32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{the types of a weft.argsort}}
  %0 = weft.call "weft.argsort"(%x) {bytes = 1.0} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{named i64s}}
  %0 = weft.call "f"(%x) {bytes = 1.0, options = {n = 2.0}} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
