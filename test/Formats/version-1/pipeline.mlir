// Weft 0.1 compiled this for CPUs (x86-64) and GPUs, and ran it on the CPU.

!w = tensor<8x8xf32>
!x = tensor<6x8xf32>
module attributes {weft.mesh = #weft.mesh<stage=2>, weft.microbatches = 3} {
  func.func @main(%first: !w, %second: !w, %x: !x {weft.batch}) -> (tensor<f32>, !w, !w) {
    %a = weft.watch %first : !w
    %b = weft.watch %second : !w
    %product = weft.dot "bi,ij->bj" %x, %a : (!x, !w) -> !x
    %hidden = weft.tanh %product : !x
    weft.end_stage
    %y = weft.dot "bi,ij->bj" %hidden, %b : (!x, !w) -> !x
    %squares = weft.mul %y, %y : !x
    %loss = weft.reduce sum %squares dims [0, 1] : !x -> tensor<f32>
    %one = weft.constant dense<1.0> : tensor<f32>
    %grads:2 = weft.grad (%loss) seeds (%one) by (%a, %b) : (tensor<f32>) by (!w, !w)
    return %loss, %grads#0, %grads#1 : tensor<f32>, !w, !w
  }
}
