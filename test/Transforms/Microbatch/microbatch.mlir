// RUN: weft-opt %s --weft-microbatch --weft-simplify | FileCheck %s
// RUN: weft-compare %s

module attributes {weft.microbatches = 3, weft.mesh = #weft.mesh<data=2>} {
  // CHECK: func @main
  func.func @main(%w: tensor<4xf32>, %x: tensor<10x4xbf16> {weft.batch, weft.sharding = #weft.sharding<[data]>}) -> tensor<4xf32> {
    // What needs no example comes first.
    // CHECK: weft.convert %arg0
    %cast = weft.convert %w : tensor<4xf32> -> tensor<4xbf16>
    // Each device's five examples are padded to three rounds of two.
    // CHECK: weft.scan 3 carry
    // CHECK: weft.dot "bi,i->b" {{.*}} -> tensor<4xf32>
    %y = weft.dot "bi,i->b" %x, %cast : (tensor<10x4xbf16>, tensor<4xbf16>) -> tensor<10xf32>
    %d = weft.convert %y : tensor<10xf32> -> tensor<10xbf16>
    // CHECK:      weft.select
    // CHECK:      weft.dot "bi,b->i"
    // CHECK-NEXT: weft.add {{.*}} : tensor<4xf32>
    // CHECK-NEXT: weft.yield
    %gradient = weft.dot "bi,b->i" %x, %d : (tensor<10x4xbf16>, tensor<10xbf16>) -> tensor<4xf32>
    // CHECK: weft.sub %arg0
    %next = weft.sub %w, %gradient : tensor<4xf32>
    return %next : tensor<4xf32>
  }
}
