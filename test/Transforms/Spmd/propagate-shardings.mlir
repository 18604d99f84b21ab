// RUN: weft-opt %s --weft-propagate-shardings | FileCheck %s
// RUN: weft-compare %s

module attributes {weft.mesh = #weft.mesh<data=2, tensor=4>} {
  // The unannotated weight and moment follow what they are used with.
  // CHECK:      func @main
  // CHECK-SAME: tensor<16x4xf32> {weft.origin = [#weft.origin<"dot, following 'arg1'"{{[^}]*}}weft.sharding = #weft.sharding<[tensor, -]>}
  // CHECK-SAME: tensor<4x16xf32> {{.*}}weft.sharding = #weft.sharding<[data, tensor]>}) ->
  func.func @main(
      %x: tensor<8x4xf32> {weft.batch, weft.sharding = #weft.sharding<[data]>},
      %up: tensor<4x16xf32> {weft.sharding = #weft.sharding<[data, tensor]>},
      %down: tensor<16x4xf32>, %moment: tensor<4x16xf32>)
      -> (tensor<8x4xf32>, tensor<8x2x8xf32>, tensor<4x16xf32>) {
    // The batch keeps its axis, though the weight is larger.
    // CHECK-NEXT: weft.dot {{.*}}<[data, tensor]>
    %h = weft.dot "be,em->bm" %x, %up : (tensor<8x4xf32>, tensor<4x16xf32>) -> tensor<8x16xf32>
    // CHECK-NEXT: weft.dot {{.*}}<[data, -]>
    %y = weft.dot "bm,me->be" %h, %down : (tensor<8x16xf32>, tensor<16x4xf32>) -> tensor<8x4xf32>
    // A reshape splits an axis rather than move data.
    // CHECK-NEXT: weft.reshape {{.*}}<[data, (tensor:(1)2), (tensor:(2)2)]>
    %heads = weft.reshape %h : tensor<8x16xf32> -> tensor<8x2x8xf32>
    %next = weft.add %moment, %up : tensor<4x16xf32>
    return %y, %heads, %next : tensor<8x4xf32>, tensor<8x2x8xf32>, tensor<4x16xf32>
  }
}
