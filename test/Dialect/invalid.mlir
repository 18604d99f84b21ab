// RUN: weft-opt %s --weft-simplify --split-input-file --verify-diagnostics

func.func @main(%a: tensor<4xi32>) {
  // expected-error@+1 {{floats}}
  %0 = weft.exp %a : tensor<4xi32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{same width}}
  %0 = weft.bitcast %a : tensor<4xf32> -> tensor<4xi16>
  return
}

// -----

func.func @main() {
  // expected-error@+1 {{dimension 1 is out of range}}
  %0 = weft.iota dim 1 : tensor<4xi32>
  return
}

// -----

func.func @main() {
  // expected-error@+1 {{expected a dense value}}
  %0 = weft.constant sparse<[[0]], [1.0]> : tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected the operand to have shape [6]}}
  %0 = weft.broadcast %a dims [1] : tensor<4xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>) {
  // expected-error@+1 {{rising order}}
  %0 = weft.broadcast %a dims [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{cannot turn 4 elements into 24}}
  %0 = weft.reshape %a : tensor<4xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>) {
  // expected-error@+1 {{dimension 0 is given twice}}
  %0 = weft.transpose %a dims [0, 0] : tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>) {
  // expected-error@+1 {{expected 2 dimensions}}
  %0 = weft.transpose %a dims [0] : tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{cannot fit 3 elements from 1 with stride 2}}
  %0 = weft.slice %a start [1] stride [2] : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{a start, a stride and a result size}}
  %0 = weft.slice %a start [] stride [1] : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected the fill to have shape []}}
  %0 = weft.pad %a, %a start [0] stride [1] : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>, %b: tensor<4x6xf32>) {
  // expected-error@+1 {{may differ only in dimension 0}}
  %0 = weft.concatenate %a, %b dim 0 : (tensor<4xf32>, tensor<4x6xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>, %i: tensor<i32>) {
  // expected-error@+1 {{expected the result to have shape [2, 6]}}
  %0 = weft.dynamic_slice %a[%i] dim 0 : (tensor<4x6xf32>, tensor<i32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>, %i: tensor<3xi32>) {
  // expected-error@+1 {{indices for each of 2 dimensions}}
  %0 = weft.gather %a[%i] dims [0, 1] batch [] : (tensor<4x6xf32>, tensor<3xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>, %i: tensor<3xi32>) {
  // expected-error@+1 {{must start with the batch sizes [4]}}
  %0 = weft.gather %a[%i] dims [1] batch [0] : (tensor<4x6xf32>, tensor<3xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>, %i: tensor<3xi32>, %j: tensor<i32>) {
  // expected-error@+1 {{indices must have one shape}}
  %0 = weft.gather %a[%i, %j] dims [0, 1] batch [] : (tensor<4x6xf32>, tensor<3xi32>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>, %i: tensor<3xi32>) {
  // expected-error@+1 {{expected the updates to have shape [3]}}
  %0 = weft.scatter sum %a into %a[%i] dims [0] batch [] : (tensor<4xf32>, tensor<4xf32>, tensor<3xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xi1>, %i: tensor<3xi32>) {
  // expected-error@+1 {{cannot combine bool with product}}
  %0 = weft.scatter product %a into %a[%i] dims [0] batch [] : (tensor<4xi1>, tensor<4xi1>, tensor<3xi32>) -> tensor<4xi1>
  return
}

// -----

func.func @main(%a: tensor<4xi1>) {
  // expected-error@+1 {{cannot combine bool with sum}}
  %0 = weft.reduce sum %a dims [0] : tensor<4xi1> -> tensor<i1>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>) {
  // expected-error@+1 {{expected the result to have shape [6]}}
  %0 = weft.reduce sum %a dims [0] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected a signature such as}}
  %0 = weft.dot "i,i" %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{needs operands of rank 2 and 1}}
  %0 = weft.dot "ij,j->i" %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{label 'j' must be a letter}}
  %0 = weft.dot "i,j->i" %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4x6xf32>) {
  // expected-error@+1 {{label 'k' has size 6}}
  %0 = weft.dot "ik,kj->ij" %a, %a : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  return
}

// -----

func.func @main(%a: tensor<4xbf16>) {
  // expected-error@+1 {{expected a result of f32}}
  %0 = weft.dot "i,i->" %a, %a : (tensor<4xbf16>, tensor<4xbf16>) -> tensor<bf16>
  return
}

// -----

func.func @main(%q: tensor<1x2x4x8xf32>, %k: tensor<1x2x3x8xf32>) {
  // expected-error@+1 {{4 heads cannot share 3 key heads}}
  %0:2 = weft.attention %q, %k, %k scale 1.0 : (tensor<1x2x4x8xf32>, tensor<1x2x3x8xf32>, tensor<1x2x3x8xf32>) -> (tensor<1x2x4x8xf32>, tensor<4xf32>)
  return
}

// -----

func.func @main(%q: tensor<1x2x4x8xf32>) {
  // expected-error@+1 {{expected lse to be f32[1, 2, 4]}}
  %0:2 = weft.attention %q, %q, %q scale 1.0 : (tensor<1x2x4x8xf32>, tensor<1x2x4x8xf32>, tensor<1x2x4x8xf32>) -> (tensor<1x2x4x8xf32>, tensor<4xf32>)
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected non-empty q}}
  %0:3 = weft.attention_grad %a, %a, %a, %a, %a, %a scale 1.0 : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
  return
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{uses axis 'z', but the mesh is x=2,y=3}}
  %0 = weft.constraint %a [z] : tensor<4xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4x6xf32>) {
  // expected-error@+1 {{uses axis 'x' twice}}
  %0 = weft.constraint %a [x, x] : tensor<4x6xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{has 2 entries, but the tensor has rank 1}}
  %0 = weft.constraint %a [x, y] : tensor<4xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{cannot be partial}}
  %0 = weft.constraint %a [-] partial sum x : tensor<4xf32>
  return
}
}

// -----

func.func @main() {
  // expected-error@+1 {{there is no mesh}}
  %0 = weft.axis_index x : tensor<i32>
  return
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected the result to have shape [8]}}
  %0 = weft.all_gather %a over x join 0 : tensor<4xf32> -> tensor<4xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{cannot combine f32 with replace}}
  %0 = weft.all_reduce replace %a over x : tensor<4xf32> -> tensor<4xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{cannot split 4 elements 3 ways}}
  %0 = weft.reduce_scatter sum %a over y split 0 : tensor<4xf32> -> tensor<4xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{dimension 1 is out of range}}
  %0 = weft.all_to_all %a over x split 0 join 1 : tensor<4xf32> -> tensor<4xf32>
  return
}
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2, y=3>} {
func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{two orders of the same axes}}
  %0 = weft.permute %a over x to y : tensor<4xf32> -> tensor<4xf32>
  return
}
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{unexpected attribute weft.colour}}
  %0 = weft.exp %a {weft.colour} : tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{is not in the weft dialect}}
  %0 = builtin.unrealized_conversion_cast %a : tensor<4xf32> to i32
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected it to yield results of its ops}}
  %0 = weft.fusion(%a) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%b: tensor<4xf32>):
    weft.yield %b : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected a body that takes its inputs}}
  %0 = weft.fusion(%a) : (tensor<4xf32>) -> tensor<4xf32> {
    weft.yield
  }
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  %0 = weft.fusion(%a) : (tensor<4xf32>) -> tensor<f32> {
  ^bb0(%b: tensor<4xf32>):
    // expected-error@+1 {{cannot be at this place in a fusion}}
    %sum = weft.reduce sum %b dims [0] : tensor<4xf32> -> tensor<f32>
    %e = weft.exp %sum : tensor<f32>
    weft.yield %e : tensor<f32>
  }
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  %0 = weft.fusion_group(%a) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%b: tensor<4xf32>):
    // expected-error@+1 {{cannot be in a group}}
    %c = weft.neg %b : tensor<4xf32>
    weft.yield %c : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  %0 = weft.fusion_group(%a) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%b: tensor<4xf32>):
    %c = weft.fusion(%b) : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%x: tensor<4xf32>):
      %y = weft.neg %x : tensor<4xf32>
      weft.yield %y : tensor<4xf32>
    }
    // expected-error@+1 {{cannot read a result of its own group}}
    %d = weft.fusion(%c) : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%x: tensor<4xf32>):
      %y = weft.neg %x : tensor<4xf32>
      weft.yield %y : tensor<4xf32>
    }
    weft.yield %d : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected it to yield all results of its fusions}}
  %0 = weft.fusion_group(%a) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%b: tensor<4xf32>):
    %c = weft.fusion(%b) : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%x: tensor<4xf32>):
      %y = weft.neg %x : tensor<4xf32>
      weft.yield %y : tensor<4xf32>
    }
    weft.yield %b : tensor<4xf32>
  }
  return
}

// -----

// expected-error@+1 {{expected a statically shaped tensor}}
func.func @main(%a: tensor<?xf32>) {
  return
}

// -----

// expected-error@+1 {{two axes named 'x'}}
module attributes {weft.mesh = #weft.mesh<x=2, x=2>} {}

// -----

// expected-error@+1 {{expected a module that holds one function}}
module {}

// -----

func.func @main(%a: tensor<3xf32>) {
  // expected-error@+1 {{out of range}}
  %0 = weft.reverse %a dim 1 : tensor<3xf32> -> tensor<3xf32>
  return
}

// -----

func.func @main(%a: tensor<3xf32>) {
  // expected-error@+1 {{each}}
  %0 = weft.reorder %a dim 0 order [0, 0, 1] : tensor<3xf32>
  return
}

// -----

func.func @main(%a: tensor<3xf32>) {
  // expected-error@+1 {{uses axis 'x', but there is no mesh}}
  %0 = weft.pin %a x dim 0 : tensor<3xf32>
  return
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2>} {
  func.func @main(%a: tensor<3xf32>) {
    // expected-error@+1 {{expected a source below 2 for each position}}
    %0 = weft.permute %a over x to x sources [0, 2] : tensor<3xf32> -> tensor<3xf32>
    return
  }
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2>} {
  func.func @main(%a: tensor<4xf32>) {
    // expected-error@+1 {{expected its body to take and yield equal parts}}
    %0 = weft.per_device x(%a) splits [0] joins [-1] : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%part: tensor<2xf32>):
      weft.yield %part : tensor<2xf32>
    }
    return
  }
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error@+1 {{expected to be at the top of a stage's function}}
  weft.send %a to 1 : tensor<4xf32>
  return
}

// -----

module attributes {weft.mesh = #weft.mesh<stage=2>} {
  func.func @main() attributes {weft.stage = 1} {
    // expected-error@+1 {{expected another stage of the pipeline}}
    %0 = weft.receive from 1 : tensor<4xf32>
    return
  }
}

// -----

func.func @main() {
  // expected-error@+1 {{expected to be in a stage's microbatch loop}}
  weft.stage_transfer() then 0 : () -> ()
  return
}

// -----

module attributes {weft.mesh = #weft.mesh<stage=2>} {
  func.func @main() attributes {weft.stage = 1} {
    weft.scan 2 carry() over() {weft.microbatch_loop} : () -> () {
      // expected-error@+1 {{expected the stage's next segment, 1}}
      weft.stage_transfer() then 0 : () -> ()
      weft.yield
    }
    return
  }
}

// -----

module attributes {weft.mesh = #weft.mesh<stage=2>} {
  func.func @main() attributes {weft.stage = 0} {
    weft.scan 2 carry() over() {weft.microbatch_loop} : () -> () {
      // expected-error@+1 {{has no stage to exchange those values with}}
      %0 = weft.stage_transfer() then 0 : () -> tensor<4xf32>
      weft.yield
    }
    return
  }
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{weft.phase}}
  %0 = weft.exp %x {weft.phase = "sideways"} : tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{weft.position}}
  %0 = weft.exp %x {weft.position = array<i64: -1, 0>} : tensor<4xf32>
  return
}
