// RUN: weft-opt %s --split-input-file --weft-chunk-logits --verify-diagnostics | FileCheck %s

!x = tensor<2x4x3xf32>
!w = tensor<16x3xf32>
!logits = tensor<2x4x16xf32>
!row = tensor<2x4xf32>

// CHECK-LABEL: func @three_ragged_chunks
// CHECK-SAME:  %[[X:[^:]*]]: {{[^%]*}}%[[W:[^:]*]]: {{[^%]*}}%[[MASK:[^:]*]]: {{[^%]*}}%[[CARRY:[^:]*]]:
module attributes {weft.chunk_tokens = 3} {
func.func @three_ragged_chunks(%x: !x, %w: !w, %mask: !row, %carry: !w) -> (tensor<f32>, !x, !w) {
  // The count moves ahead of the logits.
  // CHECK-NEXT: weft.reduce sum %[[MASK]]
  // CHECK:      %[[X0:.*]] = weft.slice {{.*}} start [0, 0, 0] {{.*}} -> tensor<3x1x3xf32>
  // CHECK:      weft.dot "bte,ve->btv" %[[X0]], %[[W]] {{.*}} -> tensor<3x1x16xf32>
  // CHECK:      %[[DX0:.*]] = weft.dot "btv,ve->bte"
  // CHECK-NEXT: %[[DW0:.*]] = weft.dot "bte,btv->ve" %[[X0]]
  // CHECK-NEXT: %[[SUM0:.*]] = weft.add %[[CARRY]], %[[DW0]]
  // CHECK:      weft.slice {{.*}} start [3, 0, 0] {{.*}} -> tensor<3x1x3xf32>
  // CHECK:      %[[DX1:.*]] = weft.dot "btv,ve->bte"
  // CHECK:      %[[SUM1:.*]] = weft.add %[[SUM0]]
  // CHECK:      weft.slice {{.*}} start [6, 0, 0] {{.*}} -> tensor<2x1x3xf32>
  // CHECK:      %[[DX2:.*]] = weft.dot "btv,ve->bte"
  // CHECK:      %[[SUM2:.*]] = weft.add %[[SUM1]]
  // CHECK:      weft.concatenate %[[DX0]], %[[DX1]], %[[DX2]] dim 0
  // CHECK:      weft.log
  // CHECK:      return {{.*}}, %[[SUM2]] :
  %l = weft.dot "bte,ve->btv" %x, %w : (!x, !w) -> !logits
  %e = weft.exp %l : !logits
  %total = weft.reduce sum %e dims [2] : !logits -> !row
  %log = weft.log %total : !row
  %loss = weft.reduce sum %log dims [0, 1] : !row -> tensor<f32>
  %count = weft.reduce sum %mask dims [0, 1] : !row -> tensor<f32>
  %counts = weft.broadcast %count dims [] : tensor<f32> -> !row
  %scale = weft.mul %total, %counts : !row
  %scales = weft.broadcast %scale dims [0, 1] : !row -> !logits
  %d = weft.div %e, %scales : !logits
  %dx = weft.dot "btv,ve->bte" %d, %w : (!logits, !w) -> !x
  %dw = weft.dot "bte,btv->ve" %x, %d : (!x, !logits) -> !w
  %sum = weft.add %carry, %dw : !w
  return %loss, %dx, %sum : tensor<f32>, !x, !w
}
}

// -----

!logits = tensor<8x16xf32>

// CHECK-LABEL: func @a_scatter_of_labels_and_a_narrow_sum
// CHECK-NOT:   weft.scatter
// CHECK-NOT:   tensor<8x16x
// CHECK:       weft.select {{.*}} : tensor<4x16xf32>
// CHECK:       %[[A:.*]] = weft.reduce sum {{.*}} dims [0] : tensor<4x16xf32> -> tensor<16xf32>
// CHECK:       %[[B:.*]] = weft.reduce sum {{.*}} dims [0] : tensor<4x16xf32> -> tensor<16xf32>
// CHECK-NEXT:  %[[SUM:.*]] = weft.add %[[A]], %[[B]]
// CHECK:       weft.convert %[[SUM]] : tensor<16xf32> -> tensor<16xbf16>
module attributes {weft.chunk_tokens = 4} {
func.func @a_scatter_of_labels_and_a_narrow_sum(%x: tensor<8x3xf32>, %w: tensor<3x16xf32>,
    %labels: tensor<8x1xi32>, %updates: tensor<8x1xf32>) -> (tensor<8xf32>, tensor<16xbf16>) {
  %l = weft.dot "te,ev->tv" %x, %w : (tensor<8x3xf32>, tensor<3x16xf32>) -> !logits
  %e = weft.exp %l : !logits
  %total = weft.reduce sum %e dims [1] : !logits -> tensor<8xf32>
  %zeros = weft.constant dense<0.0> : !logits
  %hot = weft.scatter sum %updates into %zeros[%labels] dims [1] batch [0] : (!logits, tensor<8x1xf32>, tensor<8x1xi32>) -> !logits
  %d = weft.add %e, %hot : !logits
  %narrow = weft.convert %d : !logits -> tensor<8x16xbf16>
  %db = weft.reduce sum %narrow dims [0] : tensor<8x16xbf16> -> tensor<16xbf16>
  return %total, %db : tensor<8xf32>, tensor<16xbf16>
}
}

// -----

!logits = tensor<16384x50304xf32>

// In bf16 these take 1.5 GiB.
// CHECK-LABEL:   func @large_logits_by_default
// CHECK-COUNT-2: weft.dot {{.*}} -> tensor<8192x50304xf32>
// CHECK-NOT:     weft.dot
func.func @large_logits_by_default(%x: tensor<16384x8xbf16>, %w: tensor<50304x8xbf16>) -> tensor<16384xbf16> {
  %l = weft.dot "te,ve->tv" %x, %w : (tensor<16384x8xbf16>, tensor<50304x8xbf16>) -> !logits
  %stored = weft.convert %l : !logits -> tensor<16384x50304xbf16>
  %e = weft.exp %stored : tensor<16384x50304xbf16>
  %total = weft.reduce sum %e dims [1] : tensor<16384x50304xbf16> -> tensor<16384xbf16>
  return %total : tensor<16384xbf16>
}

// -----

!logits = tensor<2x4x16xf32>

// CHECK-LABEL:   func @whole_examples
// CHECK-COUNT-2: weft.dot {{.*}} -> tensor<1x4x16xf32>
module attributes {weft.chunk_tokens = 2} {
func.func @whole_examples(%x: tensor<2x4x3xf32>, %w: tensor<16x3xf32>) -> tensor<16xf32> {
  // expected-warning @+2 {{cannot run the loss in chunks of 2 tokens: it needs whole examples, so each has 4}}
  // expected-note @+1 {{help: ask for at least that many}}
  %l = weft.dot "bte,ve->btv" %x, %w : (tensor<2x4x3xf32>, tensor<16x3xf32>) -> !logits
  %e = weft.exp %l : !logits
  %total = weft.reduce sum %e dims [1, 2] : !logits -> tensor<2xf32>
  %totals = weft.broadcast %total dims [0] : tensor<2xf32> -> !logits
  %d = weft.div %e, %totals : !logits
  %db = weft.reduce sum %d dims [0, 1] : !logits -> tensor<16xf32>
  return %db : tensor<16xf32>
}
}

// -----

!logits = tensor<128x16xf32>

// CHECK-LABEL:    func @too_many_chunks
// CHECK-COUNT-64: weft.dot {{.*}} -> tensor<2x16xf32>
module attributes {weft.chunk_tokens = 1} {
func.func @too_many_chunks(%x: tensor<128x3xf32>, %w: tensor<16x3xf32>) -> tensor<128xf32> {
  // expected-warning @+2 {{that would take over 64 of them, so each has 2}}
  // expected-note @+1 {{help: ask for at least that many}}
  %l = weft.dot "te,ve->tv" %x, %w : (tensor<128x3xf32>, tensor<16x3xf32>) -> !logits
  %e = weft.exp %l : !logits
  %total = weft.reduce sum %e dims [1] : !logits -> tensor<128xf32>
  return %total : tensor<128xf32>
}
}

// -----

!logits = tensor<8x16xf32>

// CHECK-LABEL: func @all_rows_first
// CHECK-NEXT:  weft.dot {{.*}} -> tensor<8x16xf32>
module attributes {weft.chunk_tokens = 4} {
func.func @all_rows_first(%x: tensor<8x3xf32>, %w: tensor<16x3xf32>) -> tensor<16xf32> {
  // expected-warning @+2 {{all of its logits are needed at once}}
  // expected-note @+1 {{help: do not return the logits}}
  %l = weft.dot "te,ve->tv" %x, %w : (tensor<8x3xf32>, tensor<16x3xf32>) -> !logits
  %e = weft.exp %l : !logits
  %total = weft.reduce sum %e dims [0, 1] : !logits -> tensor<f32>
  // expected-note @+1 {{broadcast needs every token}}
  %totals = weft.broadcast %total dims [] : tensor<f32> -> !logits
  %d = weft.div %e, %totals : !logits
  %db = weft.reduce sum %d dims [0] : !logits -> tensor<16xf32>
  return %db : tensor<16xf32>
}
}

// -----

// CHECK-LABEL: func @an_mlp_and_attention
// CHECK-NOT:   weft.slice
// expected-warning @+2 {{the program has no softmax of a matmul}}
// expected-note @+1 {{help: leave lossChunkTokens at 0}}
module attributes {weft.chunk_tokens = 2} {
func.func @an_mlp_and_attention(%x: tensor<2x8x3xf32>, %w: tensor<16x3xf32>) -> (tensor<2x8x3xf32>, tensor<2x8xf32>) {
  %up = weft.dot "bte,ve->btv" %x, %w : (tensor<2x8x3xf32>, tensor<16x3xf32>) -> tensor<2x8x16xf32>
  %hidden = weft.exp %up : tensor<2x8x16xf32>
  %down = weft.dot "btv,ve->bte" %hidden, %w : (tensor<2x8x16xf32>, tensor<16x3xf32>) -> tensor<2x8x3xf32>
  %scores = weft.dot "bqe,bke->bqk" %x, %x : (tensor<2x8x3xf32>, tensor<2x8x3xf32>) -> tensor<2x8x8xf32>
  %e = weft.exp %scores : tensor<2x8x8xf32>
  %total = weft.reduce sum %e dims [2] : tensor<2x8x8xf32> -> tensor<2x8xf32>
  return %down, %total : tensor<2x8x3xf32>, tensor<2x8xf32>
}
}

// -----

// expected-error @+1 {{weft.chunk_tokens}}
module attributes {weft.chunk_tokens = 0} {}
