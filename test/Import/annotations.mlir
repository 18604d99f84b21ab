// RUN: weft-opt %s --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s
// RUN: weft-compile %s --topology=h100-4 --report=%t.txt > %t.log
// RUN: FileCheck %s --check-prefix=REPORT < %t.txt

// CHECK: module attributes {weft.mesh = #weft.mesh<data=2,model=2>, weft.raise_attention}
module @jit_step attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["data"=2, "model"=2]>
  // CHECK:      %arg0: tensor<8x8xf32> {weft.donated, weft.sharding = #weft.sharding<[-, model]>}
  // CHECK-SAME: %arg1: tensor<4x8xf32> {weft.batch, weft.sharding = #weft.sharding<[data, -]>}
  // CHECK-SAME: {weft.like = 0 : i64, weft.path = "result"}
  func.func public @main(%w: tensor<8x8xf32> {jax.buffer_donor = true, sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}p1]>},
                         %x: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>}) -> (tensor<8x8xf32> {jax.result_info = "result"}) {
    // CHECK: weft.pin {{.*}} data dim 0
    %0 = sdy.sharding_constraint %x <@mesh, [{"data"}, {?}]> : tensor<4x8xf32>
    // The place is the user's line, not the library's.
    // CHECK:  weft.dot {{.*}} loc("train.py":12:4)
    // REPORT: all-reduce {{.*}} train.py:12:4
    %1 = stablehlo.dot_general %0, %0, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<8x8xf32> loc(#dot)
    // CHECK: weft.constraint {{.*}} [-, model]
    %2 = sdy.sharding_constraint %1 <@mesh, [{}, {"model"}]> : tensor<8x8xf32>
    %3 = stablehlo.subtract %w, %2 : tensor<8x8xf32>
    return %3 : tensor<8x8xf32>
  }
}
#dot = loc("jit(step)/dot_general"(callsite("Dense"("lib/site-packages/flax/linear.py":280:8 to :40) at "step"("train.py":12:4 to 13:9))))
