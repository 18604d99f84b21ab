// RUN: weft-opt %s --split-input-file --weft-set-target=gpu --weft-fuse --weft-group-fusions --weft-assign-buffers | FileCheck %s
// RUN: weft-opt %s --split-input-file --weft-fuse --weft-group-fusions | FileCheck %s --check-prefix=CPU

// CPU-NOT: fusion_group

!f32 = tensor<512x512xf32>
!bf16 = tensor<512x512xbf16>

// CHECK-LABEL: func @casts_that_are_kept_come_early
// CHECK-NEXT:    weft.fusion_group(%arg1, %arg2)
// CHECK-COUNT-3: weft.dot
func.func @casts_that_are_kept_come_early(%x: !bf16, %v: !f32, %w: !f32) -> (!f32, !f32, !f32) {
  %a = weft.convert %v : !f32 -> !bf16
  %first = weft.dot "mk,kn->mn" %x, %a : (!bf16, !bf16) -> !f32
  %b = weft.convert %w : !f32 -> !bf16
  %second = weft.dot "mk,kn->mn" %x, %b : (!bf16, !bf16) -> !f32
  %third = weft.dot "mk,kn->mn" %a, %b : (!bf16, !bf16) -> !f32
  return %first, %second, %third : !f32, !f32, !f32
}

// -----

!f32 = tensor<512x512xf32>
!bf16 = tensor<512x512xbf16>

// CHECK-LABEL: func @casts_that_would_raise_the_peak_stay
// CHECK-NOT:     fusion_group
func.func @casts_that_would_raise_the_peak_stay(%x: !bf16, %v: !f32, %w: !f32) -> (!f32, !f32) {
  %a = weft.convert %v : !f32 -> !bf16
  %first = weft.dot "mk,kn->mn" %x, %a : (!bf16, !bf16) -> !f32
  %b = weft.convert %w : !f32 -> !bf16
  %second = weft.dot "mk,kn->mn" %x, %b : (!bf16, !bf16) -> !f32
  return %first, %second : !f32, !f32
}

// -----

!t = tensor<8x8xf32>

// CHECK-LABEL: func @small_sums_wait
// CHECK-NEXT:    %[[A:.*]] = weft.dot
// CHECK-NEXT:    %[[B:.*]] = weft.dot
// CHECK-NEXT:    weft.fusion_group(%[[A]], %[[B]])
func.func @small_sums_wait(%x: !t) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = weft.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %first = weft.reduce sum %a dims [0] : !t -> tensor<8xf32>
  %b = weft.dot "mk,nk->mn" %x, %x : (!t, !t) -> !t
  %second = weft.reduce sum %b dims [0] : !t -> tensor<8xf32>
  return %first, %second : tensor<8xf32>, tensor<8xf32>
}

// -----

!t = tensor<512x512xf32>

// CHECK-LABEL: func @the_last_reader_of_a_large_buffer_does_not_wait
// CHECK-NOT:     fusion_group
func.func @the_last_reader_of_a_large_buffer_does_not_wait(%x: !t) -> (tensor<512xf32>, tensor<512xf32>) {
  %a = weft.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %first = weft.reduce sum %a dims [0] : !t -> tensor<512xf32>
  %b = weft.dot "mk,nk->mn" %x, %x : (!t, !t) -> !t
  %second = weft.reduce sum %b dims [0] : !t -> tensor<512xf32>
  return %first, %second : tensor<512xf32>, tensor<512xf32>
}

// -----

!t = tensor<64xf32>

// CHECK-LABEL: func @members_overwrite_donated_operands
// CHECK-NEXT:    weft.fusion_group(%arg0, %arg1) {{.*}}[#weft.buffer<input 0>, #weft.buffer<input 1>]
func.func @members_overwrite_donated_operands(%v: !t {weft.donated}, %w: !t {weft.donated}) -> (!t, !t) {
  %a = weft.neg %v : !t
  %b = weft.exp %w : !t
  return %a, %b : !t, !t
}

// -----

!t = tensor<64xf32>

// CHECK-LABEL: func @an_overwriter_stays_behind_other_readers
// CHECK-NEXT:    weft.fusion(%arg0)
// CHECK:         weft.fusion(%arg0) {{.*}}[#weft.buffer<input 0>]
func.func @an_overwriter_stays_behind_other_readers(%w: !t {weft.donated}) -> (tensor<f32>, !t) {
  %sum = weft.reduce sum %w dims [0] : !t -> tensor<f32>
  %next = weft.neg %w : !t
  return %sum, %next : tensor<f32>, !t
}

// -----

!shard = tensor<4x8xf32>
!half = tensor<4x8xbf16>
!whole = tensor<8x8xbf16>
!product = tensor<8x8xf32>

// CHECK-LABEL: func @casts_stay_with_their_gathers
// CHECK-NOT:     fusion_group
module attributes {weft.mesh = #weft.mesh<x=2>} {
  func.func @casts_stay_with_their_gathers(%x: !whole, %v: !shard, %w: !shard) -> (!product, !product)
      attributes {weft.partitioned} {
    %a = weft.convert %v : !shard -> !half
    %all = weft.all_gather %a over x join 0 : !half -> !whole
    %first = weft.dot "mk,kn->mn" %x, %all : (!whole, !whole) -> !product
    %b = weft.convert %w : !shard -> !half
    %again = weft.all_gather %b over x join 0 : !half -> !whole
    %second = weft.dot "mk,kn->mn" %x, %again : (!whole, !whole) -> !product
    return %first, %second : !product, !product
  }
}
