// RUN: weft-opt %s --weft-lower | weft-opt | FileCheck %s
// RUN: weft-compare %s

!t = tensor<16x16xf32>
// Four temporaries of 1024 bytes take turns in two places.
// CHECK:      func @main
// CHECK-SAME: weft.overwrites = 0
// CHECK-SAME: weft.arena_bytes = 2048
func.func @main(%w: !t {weft.donated}, %x: !t, %turned: !t {weft.donated})
    -> (!t {weft.like = 0}, !t, !t {weft.like = 2}) {
  // CHECK: weft.matmul{{.*}}<arena 0>
  %a = weft.dot "ik,kj->ij" %x, %w : (!t, !t) -> !t
  %b = weft.tanh %a : !t
  // CHECK: weft.matmul{{.*}}<arena 1024>
  %c = weft.dot "ik,kj->ij" %b, %w : (!t, !t) -> !t
  // CHECK: weft.matmul{{.*}}<arena 0>
  %d = weft.dot "ik,kj->ij" %c, %w : (!t, !t) -> !t
  // CHECK: weft.matmul{{.*}}<arena 1024>
  %e = weft.dot "ik,kj->ij" %d, %w : (!t, !t) -> !t
  // CHECK: weft.fusion{{.*}}<input 0>
  %next = weft.sub %w, %e : !t
  // A transpose would overwrite what it has yet to read.
  // CHECK: weft.fusion{{.*}}<output 2>
  %t = weft.transpose %turned dims [1, 0] : !t -> !t
  // An argument that is not donated is copied out, here into one that is dead.
  // CHECK: weft.copy %arg1 {{.*}}<input 2>
  return %next, %x, %t : !t, !t, !t
}
