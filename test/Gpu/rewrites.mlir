// Programs at the edges of the rewrites for GPUs, against the interpreter.
// REQUIRES: cuda
// RUN: split-file %s %t
// DEFINE: %{compare} = env WEFT_TEST_TARGET=cuda weft-compare
// RUN: %{compare} %t/three-slices.mlir
// RUN: %{compare} %t/pooled.mlir
// RUN: %{compare} %t/shared-bias.mlir

//--- three-slices.mlir
// An LSTM's cell reads three columns, and a kernel holds only two together.
!g = tensor<4x8xf32>
func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x32xf32>, %c: !g) -> !g {
  %p = weft.dot "mk,kn->mn" %x, %w : (tensor<4x8xf32>, tensor<8x32xf32>) -> tensor<4x32xf32>
  %i = weft.slice %p start [0, 0] stride [1, 1] : tensor<4x32xf32> -> !g
  %f = weft.slice %p start [0, 8] stride [1, 1] : tensor<4x32xf32> -> !g
  %g = weft.slice %p start [0, 16] stride [1, 1] : tensor<4x32xf32> -> !g
  %ig = weft.mul %i, %g : !g
  %fc = weft.mul %f, %c : !g
  %n = weft.add %fc, %ig : !g
  return %n : !g
}

//--- pooled.mlir
// Column sums cannot ride in the kernel that needs them.
!x = tensor<2x4x8xf32>
func.func @main(%x: !x) -> tensor<2x4xf32> {
  %m = weft.reduce sum %x dims [1] : !x -> tensor<2x8xf32>
  %b = weft.broadcast %m dims [0, 2] : tensor<2x8xf32> -> !x
  %d = weft.mul %x, %b : !x
  %r = weft.reduce sum %d dims [2] : !x -> tensor<2x4xf32>
  return %r : tensor<2x4xf32>
}

//--- shared-bias.mlir
// The earlier broadcast of the bias is the later to be padded.
!p = tensor<64x35xf32>
!q = tensor<128x35xf32>
func.func @main(%x: tensor<64x32xf32>, %y: tensor<128x32xf32>, %w: tensor<32x35xf32>, %v: tensor<32x35xf32>, %bias: tensor<35xf32>) -> (tensor<64xf32>, tensor<128xf32>) {
  %l0 = weft.broadcast %bias dims [1] : tensor<35xf32> -> !q
  %l1 = weft.sin %l0 : !q
  %l2 = weft.cos %l1 : !q
  %late = weft.sin %l2 : !q
  %xb = weft.convert %x : tensor<64x32xf32> -> tensor<64x32xbf16>
  %wb = weft.convert %w : tensor<32x35xf32> -> tensor<32x35xbf16>
  %p = weft.dot "mk,kn->mn" %xb, %wb : (tensor<64x32xbf16>, tensor<32x35xbf16>) -> !p
  %b = weft.broadcast %bias dims [1] : tensor<35xf32> -> !p
  %p1 = weft.add %p, %b : !p
  %r = weft.reduce max %p1 dims [1] : !p -> tensor<64xf32>
  %yb = weft.convert %y : tensor<128x32xf32> -> tensor<128x32xbf16>
  %vb = weft.convert %v : tensor<32x35xf32> -> tensor<32x35xbf16>
  %q = weft.dot "mk,kn->mn" %yb, %vb : (tensor<128x32xbf16>, tensor<32x35xbf16>) -> !q
  %qm = weft.reduce max %q dims [1] : !q -> tensor<128xf32>
  %qb = weft.broadcast %qm dims [0] : tensor<128xf32> -> !q
  %q0 = weft.sub %q, %qb : !q
  %q2 = weft.mul %q0, %late : !q
  %qs = weft.reduce sum %q2 dims [1] : !q -> tensor<128xf32>
  %qc = weft.broadcast %qs dims [0] : tensor<128xf32> -> !q
  %q3 = weft.add %q2, %qc : !q
  %q1 = weft.add %q3, %late : !q
  %s = weft.reduce max %q1 dims [1] : !q -> tensor<128xf32>
  return %r, %s : tensor<64xf32>, tensor<128xf32>
}
