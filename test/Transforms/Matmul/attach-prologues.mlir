// RUN: weft-opt %s --weft-form-matmuls --weft-fuse --weft-attach-prologues --weft-assign-buffers | FileCheck %s

!wide = tensor<8x8xf32>
!narrow = tensor<8x8xbf16>
// CHECK: func @main
func.func @main(%x: !narrow, %w: !wide, %v: !wide) -> (!wide, !wide, !narrow) {
  // It gets no buffer.
  // CHECK-NEXT: weft.fusion(%arg1) {weft.prologue}
  %0 = weft.convert %w : !wide -> !narrow
  %1 = weft.dot "mk,kn->mn" %x, %0 : (!narrow, !narrow) -> !wide
  // Something else needs this one stored.
  // CHECK-NOT: weft.prologue
  %2 = weft.convert %v : !wide -> !narrow
  // A temporary would be kept at twice the size.
  %3 = weft.convert %1 : !wide -> !narrow
  %4 = weft.dot "mk,kn->mn" %3, %2 : (!narrow, !narrow) -> !wide
  return %1, %4, %2 : !wide, !wide, !narrow
}
