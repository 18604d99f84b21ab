// RUN: rm -rf %t && weft-compile %s --topology=h100-1 --dump-ir=%t --pass-statistics | FileCheck %s
// CHECK:      ms  weft-merge-dots
// CHECK-NEXT: 2  dots merged side by side
// CHECK:      ms  weft-form-matmuls
// CHECK-NEXT: 1  matmuls with an epilogue

// Each dump is a program that the next pass takes.
// RUN: grep -c weft.dot %t/01-weft-number-ops.mlir | grep -x 2
// RUN: weft-opt %t/*-weft-pad-dots.mlir --weft-form-matmuls | grep -c weft.matmul | grep -x 1

// A CPU would have to copy the weights.
// RUN: weft-compile %s -o %t/a.weft --cache=%t/cache
// RUN: weft-compile %s --pass-statistics --cache=%t/cache | FileCheck %s --check-prefix=CPU
// CPU:      ms  weft-merge-dots
// CPU-NEXT: merges refused: joining the operands costs more than it saves
// CPU:      2  matmuls without an epilogue

!x = tensor<8x64xbf16>
!w = tensor<64x64xbf16>
!y = tensor<8x64xf32>
func.func @main(%x: !x, %a: !w, %b: !w) -> (!y, !y) {
  %p = weft.dot "ik,kj->ij" %x, %a : (!x, !w) -> !y
  %q = weft.dot "ik,kj->ij" %x, %b : (!x, !w) -> !y
  return %p, %q : !y, !y
}
