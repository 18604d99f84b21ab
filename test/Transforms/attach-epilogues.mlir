// RUN: weft-opt %s --weft-fuse --weft-attach-epilogues | FileCheck %s

!t = tensor<8x8xf32>
// CHECK: func @main
func.func @main(%x: !t, %y: !t, %bias: tensor<8xf32>) -> (!t, !t) {
  %0 = weft.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %1 = weft.dot "mk,kn->mn" %y, %y : (!t, !t) -> !t
  // A value for each column fits.
  // CHECK-NEXT: %[[PRODUCT:.*]] = weft.dot "mk,kn->mn" %arg0
  // CHECK-NEXT: weft.fusion(%[[PRODUCT]], %arg2) {weft.epilogue}
  %columns = weft.broadcast %bias dims [1] : tensor<8xf32> -> !t
  %2 = weft.add %0, %columns : !t
  // One for each row does not.
  // CHECK:     weft.dot "mk,kn->mn" %arg1
  // CHECK-NOT: weft.epilogue
  %rows = weft.broadcast %bias dims [0] : tensor<8xf32> -> !t
  %3 = weft.add %1, %rows : !t
  return %2, %3 : !t, !t
}
