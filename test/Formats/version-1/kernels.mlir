// Weft 0.1 compiled this for CPUs (x86-64) and GPUs, and ran it on the CPU.

!a = tensor<16x24xbf16>
!b = tensor<24x16xbf16>
!product = tensor<16x16xf32>
!long = tensor<2x1024xf32>
!q = tensor<1x16x1x8xbf16>
!lse = tensor<1x16x1xf32>
!bias = tensor<1x1x16x16xf32>
!wide = tensor<1x4x1x4xf32>
func.func @main(%a: !a, %weights: tensor<24x16xf32>, %shift: tensor<16xf32>, %long: !long, %q: !q, %k: !q, %v: !q, %bias: !bias,
                %wide: !wide, %rows: tensor<16xi32>)
    -> (!product, tensor<16x16xbf16>, tensor<2x2xf32>, !q, !q, !q, !q, !bias, !wide, tensor<16x16xi32>, !bias) {
  // A matmul alone, one with a cast before it and an epilogue, and one whose depth is split.
  %plain = weft.dot "mk,nk->mn" %a, %a : (!a, !a) -> !product
  %b = weft.convert %weights : tensor<24x16xf32> -> !b
  %product = weft.dot "mk,kn->mn" %a, %b : (!a, !b) -> !product
  %shifts = weft.broadcast %shift dims [1] : tensor<16xf32> -> !product
  %shifted = weft.add %product, %shifts : !product
  %finished = weft.convert %shifted : !product -> tensor<16x16xbf16>
  %split = weft.dot "mk,nk->mn" %long, %long : (!long, !long) -> tensor<2x2xf32>

  // Flash attention with its gradient, and the plain kernel.
  %out, %lse = weft.attention %q, %k, %v bias %bias scale 0.5 causal : (!q, !q, !q, !bias) -> (!q, !lse)
  %dq, %dk, %dv, %dbias = weft.attention_grad %q, %k, %v, %out, %lse, %lse bias %bias scale 0.5 causal
      : (!q, !q, !q, !q, !lse, !lse, !bias) -> (!q, !q, !q, !bias)
  %exact, %unused = weft.attention %wide, %wide, %wide scale 0.5 : (!wide, !wide, !wide) -> (!wide, tensor<1x4x1xf32>)

  %square = weft.reshape %bias : !bias -> !product
  %order = weft.argsort %square : !product -> tensor<16x16xi32>
  %scattered = weft.scatter sum %square into %square[%rows] dims [0] batch [] : (!product, !product, tensor<16xi32>) -> !product
  %sums = weft.reshape %scattered : !product -> !bias
  return %plain, %finished, %split, %out, %dq, %dk, %dv, %dbias, %exact, %order, %sums
      : !product, tensor<16x16xbf16>, tensor<2x2xf32>, !q, !q, !q, !q, !bias, !wide, tensor<16x16xi32>, !bias
}
