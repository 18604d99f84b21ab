// RUN: not weft-opt %s --weft-check-divisibility 2>&1 | FileCheck %s --implicit-check-not=error:
// RUN: not weft-opt %s --weft-prepare 2>&1 | FileCheck %s
// RUN: weft-opt %s --weft-check-divisibility=pad -o %t
// RUN: weft-opt %s --weft-prepare=pad -o %t

#rule = #weft.origin<"the rule for 'mlp'" at "model.cpp":12:5>
#split = #weft.sharding<[x]>

module attributes {weft.mesh = #weft.mesh<x=4, y=2>} {
  // Tensors that one rule fails for share one error, at the rule.
  // CHECK:      model.cpp:12:5: error: cannot split a dimension of size 10 over x=4
  // CHECK-NEXT: dimension 0 of 'up', f32[10]
  // CHECK-NEXT: dimension 0 of 'down', f32[10]
  // CHECK-NEXT: sharded by the rule for 'mlp'
  // CHECK:      note: also cannot split a dimension of size 7 over x=4: result0
  // CHECK:      note: also cannot split a dimension of size 12 over (x, y)=8
  // CHECK:      help: leave this dimension whole
  // CHECK:      help: or pad it to 12, 20% more
  // CHECK:      help: or split it 2 or 5 ways
  func.func @main(
      %up: tensor<10xf32> {weft.name = "up", weft.sharding = #split, weft.origin = [#rule]},
      %down: tensor<10xf32> {weft.name = "down", weft.sharding = #split, weft.origin = [#rule]},
      %allowed: tensor<7xf32> {weft.sharding = #weft.sharding<[x] padded>},
      %even: tensor<12xf32> {weft.sharding = #split}) -> (tensor<7xf32> {weft.sharding = #split}) {
    // Each axis divides 12, but their product does not.
    %0 = weft.constraint %even [(x, y)] : tensor<12xf32>
    return %allowed : tensor<7xf32>
  }
}
