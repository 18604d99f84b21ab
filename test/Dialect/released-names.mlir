// RUN: weft-opt %s | FileCheck %s

// CHECK: weft.grad_input %arg0
// CHECK: weft.stage_transfer() then 0
module attributes {weft.mesh = #weft.mesh<stage=2>} {
  func.func @main(%x: tensor<4xf32>) attributes {weft.stage = 0} {
    %0 = weft.watch %x : tensor<4xf32>
    weft.scan 8 carry() over() {weft.microbatch_loop} : () -> () {
      weft.handover() then 0 : () -> ()
      weft.handover() then 3 : () -> ()
      weft.handover() then 4 : () -> ()
      weft.yield
    }
    return
  }
}
