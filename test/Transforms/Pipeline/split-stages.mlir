// RUN: weft-opt %s --weft-prepare --weft-shard | FileCheck %s
// RUN: weft-compare %s
// RUN: not weft-opt %s --weft-split-stages 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: expected a function as --weft-assign-stages leaves it

!w = tensor<8x8xf32>
!x = tensor<6x8xf32>
module attributes {weft.mesh = #weft.mesh<stage=2>, weft.microbatches = 3} {
  // CHECK:      func @main.0(%{{[^:]*}}: tensor<8x8xf32> {weft.name = "arg0"
  // CHECK:      weft.scan 3
  // CHECK:      weft.stage_transfer() then 0
  // CHECK:      %[[HIDDEN:.*]] = weft.dot
  // CHECK-NEXT: weft.stage_transfer(%[[HIDDEN]]) then 3
  // Every stage gets a small result.
  // CHECK:      weft.receive from 1

  // CHECK:      func @main.1(%[[SECOND:[^:]*]]: tensor<8x8xf32> {weft.name = "arg1"
  // CHECK:      %[[SUM:.*]] = weft.scan 3
  // CHECK:      %[[GIVEN:.*]] = weft.stage_transfer() then 1
  // CHECK:      weft.dot "bi,ij->bj" %[[GIVEN]], %[[SECOND]]
  // CHECK:      weft.send %[[SUM]] to 0
  func.func @main(%first: !w, %second: !w, %x: !x {weft.batch}) -> tensor<f32> {
    %hidden = weft.dot "bi,ij->bj" %x, %first : (!x, !w) -> !x
    weft.end_stage
    %y = weft.dot "bi,ij->bj" %hidden, %second : (!x, !w) -> !x
    %total = weft.reduce sum %y dims [0, 1] : !x -> tensor<f32>
    return %total : tensor<f32>
  }
}
