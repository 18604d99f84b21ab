// RUN: split-file %s %t
// RUN: not weft-compile %t/matrix.mlir -o %t/out.weft 2>&1 | grep "reads one of its matrices in its epilogue"
// RUN: not weft-compile %t/twice.mlir -o %t/out.weft 2>&1 | grep "yields a value twice"
// RUN: not weft-compile %t/turned.mlir -o %t/out.weft 2>&1 | grep "cannot run on one tile of the product"
// RUN: not weft-compile %t/no-dot.mlir -o %t/out.weft 2>&1 | grep "starts with a dot of its first two inputs"

//--- matrix.mlir
!t = tensor<8x8xf32>
func.func @main(%x: !t, %y: !t) -> !t attributes {weft.partitioned} {
  %r:1 = weft.matmul(%x, %y) : (!t, !t) -> (!t) {
  ^bb0(%a: !t, %b: !t):
    %p = weft.dot "mk,kn->mn" %a, %b : (!t, !t) -> !t
    %s = weft.add %p, %a : !t
    weft.yield %s : !t
  }
  return %r#0 : !t
}

//--- twice.mlir
!t = tensor<8x8xf32>
func.func @main(%x: !t, %y: !t) -> !t attributes {weft.partitioned} {
  %r:2 = weft.matmul(%x, %y) : (!t, !t) -> (!t, !t) {
  ^bb0(%a: !t, %b: !t):
    %p = weft.dot "mk,kn->mn" %a, %b : (!t, !t) -> !t
    weft.yield %p, %p : !t, !t
  }
  return %r#0 : !t
}

//--- turned.mlir
!t = tensor<8x8xf32>
func.func @main(%x: !t, %y: !t) -> !t attributes {weft.partitioned} {
  %r:1 = weft.matmul(%x, %y) : (!t, !t) -> (!t) {
  ^bb0(%a: !t, %b: !t):
    %p = weft.dot "mk,kn->mn" %a, %b : (!t, !t) -> !t
    %s = weft.transpose %p dims [1, 0] : !t -> !t
    weft.yield %s : !t
  }
  return %r#0 : !t
}

//--- no-dot.mlir
!t = tensor<8x8xf32>
func.func @main(%x: !t, %y: !t) -> !t attributes {weft.partitioned} {
  %r:1 = weft.matmul(%x, %y) : (!t, !t) -> (!t) {
  ^bb0(%a: !t, %b: !t):
    %s = weft.add %a, %b : !t
    weft.yield %s : !t
  }
  return %r#0 : !t
}
