// Stages and the dtype of gradient sums follow from attributes, so neither
// printing nor stripping the locations between passes changes the program.

// RUN: weft-opt %s --weft-prepare | FileCheck %s --check-prefix=PREPARED

// The first line only describes each stage by its locations.
// DEFINE: %{steps} = sed 1d
// RUN: weft-opt %s --weft-prepare --weft-shard --weft-lower=gpu | %{steps} > %t
// RUN: FileCheck %s --input-file=%t
// RUN: weft-opt %s --weft-prepare | weft-opt --weft-shard | weft-opt --weft-lower=gpu | %{steps} | diff - %t
// RUN: weft-opt %s --weft-prepare --mlir-print-debuginfo | weft-opt --weft-shard --weft-lower=gpu | %{steps} | diff - %t

// So it is with whole models.
// DEFINE: %{train} = weft-train --layers=2 --width=32 --seq=16 --batch=8 --dtype=bf16 --dry-run --emit-ir=%t.mlir
// DEFINE: %{same} = weft-opt %t.mlir --weft-prepare --weft-shard --weft-lower=gpu | %{steps} > %t && \
// DEFINE:   weft-opt %t.mlir --weft-prepare | weft-opt --weft-shard | weft-opt --weft-lower=gpu | %{steps} | diff - %t
// RUN: %{train} --mesh=stage=2,fsdp=2 --microbatches=2 --remat=full --reduction-dtype=bf16 && %{same}
// RUN: %{train} --model=t5-small --heads=2 --vocab=512 --mesh=fsdp=2,tensor=2 && %{same}

// PREPARED: weft.dot "bi,ij->bj" {{.*}} {weft.position = array<i64: [[FIRST:[0-9]+]], 0>}
// PREPARED: weft.dot "bi,bj->ij" {{.*}} {weft.phase = "backward", weft.position = array<i64: [[FIRST]], 0>}

// Each stage has a layer, and sums its gradient in bf16.
// CHECK:     func @
// CHECK:     weft.dot "bi,ij->bj"
// CHECK:     weft.all_reduce {{.*}}xbf16>
// CHECK:     func @
// CHECK:     weft.dot "bi,ij->bj"
// CHECK:     weft.all_reduce {{.*}}xbf16>
// CHECK-NOT: weft.phase

!x = tensor<8x16xf32>
!w = tensor<16x16xf32>
module attributes {weft.mesh = #weft.mesh<stage=2, data=2>, weft.reduction_type = bf16} {
  func.func @main(%x: !x {weft.batch, weft.sharding = #weft.sharding<[data, -]>}, %a: !w, %b: !w) -> (!w, !w) {
    %first = weft.grad_input %a : !w
    %second = weft.grad_input %b : !w
    %0 = weft.dot "bi,ij->bj" %x, %first : (!x, !w) -> !x
    %1 = weft.tanh %0 : !x
    weft.end_stage
    %2 = weft.dot "bi,ij->bj" %1, %second : (!x, !w) -> !x
    %3 = weft.tanh %2 : !x
    %g:2 = weft.grad (%3) seeds (%3) by (%first, %second) : (!x) by (!w, !w)
    return %g#0, %g#1 : !w, !w
  }
}
