// RUN: weft-opt %s --split-input-file --weft-auto-shard | FileCheck %s
// RUN: weft-opt %s --split-input-file --weft-auto-shard --weft-shard | FileCheck %s --check-prefix=SENT

module attributes {weft.mesh = #weft.mesh<x=2>} {
  // The annotated weight stays as it is, and the other follows it.
  // CHECK:      func @main
  // CHECK-SAME: tensor<512x2048xf32> {weft.sharding = #weft.sharding<[-, x]>}
  // CHECK-SAME: tensor<2048x512xf32> {{.*}}weft.sharding = #weft.sharding<[x, -]>
  // CHECK-NEXT: weft.dot {{.*}}weft.strategy
  // SENT-NOT: weft.all_gather
  // SENT:     weft.all_reduce
  // SENT-NOT: weft.strategy
  func.func @main(
      %x: tensor<1x512xf32>,
      %up: tensor<512x2048xf32> {weft.sharding = #weft.sharding<[-, x]>},
      %down: tensor<2048x512xf32>) -> (tensor<1x512xf32> {weft.sharding = #weft.sharding<[]>}) {
    %h = weft.dot "be,em->bm" %x, %up : (tensor<1x512xf32>, tensor<512x2048xf32>) -> tensor<1x2048xf32>
    %y = weft.dot "bm,me->be" %h, %down : (tensor<1x2048xf32>, tensor<2048x512xf32>) -> tensor<1x512xf32>
    return %y : tensor<1x512xf32>
  }
}

// -----

module attributes {weft.mesh = #weft.mesh<x=2>} {
  // A broadcast is made where it is needed, so only its operand is sent.
  // SENT:     weft.all_gather {{.*}} -> tensor<64xf32>
  // SENT-NOT: weft.all_to_all
  func.func @main(
      %labels: tensor<64xf32> {weft.batch, weft.sharding = #weft.sharding<[x]>},
      %logits: tensor<64x4096xf32> {weft.sharding = #weft.sharding<[-, x]>})
      -> (tensor<64x4096xf32> {weft.sharding = #weft.sharding<[-, x]>}) {
    %wide = weft.broadcast %labels dims [0] : tensor<64xf32> -> tensor<64x4096xf32>
    %y = weft.add %wide, %logits : tensor<64x4096xf32>
    return %y : tensor<64x4096xf32>
  }
}
