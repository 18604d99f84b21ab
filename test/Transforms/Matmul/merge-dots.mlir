// RUN: weft-opt %s --weft-set-target=gpu --weft-merge-dots | FileCheck %s
// RUN: weft-opt %s --weft-merge-dots | FileCheck %s --check-prefix=CPU
// RUN: weft-compare %s

!x = tensor<4x16xf32>
!w = tensor<16x8xf32>
!y = tensor<4x8xf32>
// CHECK: func @main
func.func @main(%x: !x, %u: !x, %v: !x, %a: !w, %b: !w, %c: !w, %d: !w) -> (!y, !y, !y, !y) {
  // Two dots of x become slices of a wider one.
  // CHECK:     %[[AB:.*]] = weft.concatenate %arg3, %arg4 dim 1
  // CHECK:     %[[WIDE:.*]] = weft.dot {{.*}} %arg0, %[[AB]] : {{.*}} -> tensor<4x16xf32>
  // CHECK-DAG: %[[FIRST:.*]] = weft.slice %[[WIDE]] start [0, 0]
  // CHECK-DAG: %[[SECOND:.*]] = weft.slice %[[WIDE]] start [0, 8]
  %0 = weft.dot "mk,kn->mn" %x, %a : (!x, !w) -> !y
  %1 = weft.dot "mk,kn->mn" %x, %b : (!x, !w) -> !y

  // A sum of two dots becomes a deeper one.
  // CHECK: %[[UV:.*]] = weft.concatenate %arg1, %arg2 dim 1
  // CHECK: %[[CD:.*]] = weft.concatenate %arg5, %arg6 dim 0
  // CHECK: %[[DEEP:.*]] = weft.dot {{.*}} %[[UV]], %[[CD]] : (tensor<4x32xf32>, tensor<32x8xf32>)
  %2 = weft.dot "mk,kn->mn" %u, %c : (!x, !w) -> !y
  %3 = weft.dot "mk,kn->mn" %v, %d : (!x, !w) -> !y
  %sum = weft.add %2, %3 : !y

  // This dot of x needs the others' result first.
  // CHECK: %[[LATE:.*]] = weft.dot "mk,kn->mn" %arg0
  %4 = weft.dot "mk,mn->kn" %u, %0 : (!x, !y) -> !w
  %5 = weft.dot "mk,kn->mn" %x, %4 : (!x, !w) -> !y
  // CHECK-NEXT: return %[[FIRST]], %[[SECOND]], %[[DEEP]], %[[LATE]]
  return %0, %1, %sum, %5 : !y, !y, !y, !y
}

// A CPU has no launches to save, so copying the weights together would not pay.
// CPU-NOT: weft.concatenate
