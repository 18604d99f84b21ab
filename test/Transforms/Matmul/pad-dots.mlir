// RUN: weft-opt %s --split-input-file --weft-set-target=gpu --weft-pad-dots | FileCheck %s
// RUN: weft-opt %s --split-input-file --weft-pad-dots | FileCheck %s --check-prefix=CPU

// CPU-NOT: weft.pad

!x = tensor<64x32xbf16>
!logits = tensor<64x50257xf32>
!table = tensor<50257x32xf32>

// CHECK-LABEL: func @through_a_loss
func.func @through_a_loss(%x: !x, %table: !table, %rows: tensor<64x32xf32>, %tokens: tensor<64xi32>)
    -> (tensor<64x32xf32>, !table, tensor<50257xbf16>) {
  // CHECK:      %[[W:.*]] = weft.pad {{.*}} -> tensor<50304x32xbf16>
  // CHECK-NEXT: %[[L:.*]] = weft.dot "te,ve->tv" %arg0, %[[W]]
  // CHECK-NOT:  weft.slice
  // CHECK:      %[[LEAST:.*]] = weft.constant dense<0xFF800000>
  // CHECK-NEXT: %[[MASKED:.*]] = weft.select %{{.*}}, %[[L]], %[[LEAST]]
  // CHECK-NEXT: weft.reduce max %[[MASKED]]
  // CHECK:      %[[NARROW:.*]] = weft.convert {{.*}} -> tensor<64x50304xbf16>
  // CHECK:      %[[D:.*]] = weft.select %{{.*}}, %[[NARROW]]
  // CHECK-NEXT: %[[DB:.*]] = weft.reduce sum %[[D]] dims [0]
  // CHECK-NEXT: weft.slice %[[DB]]
  // CHECK-NEXT: weft.dot "tv,ve->te" %[[D]], %[[W]]
  // CHECK-NEXT: %[[DW:.*]] = weft.dot "te,tv->ve" %arg0, %[[D]]
  // CHECK-NEXT: %[[TIED:.*]] = weft.scatter sum %arg2 into %[[DW]]
  // CHECK-NEXT: weft.slice %[[TIED]]
  %w = weft.convert %table : !table -> tensor<50257x32xbf16>
  %l = weft.dot "te,ve->tv" %x, %w : (!x, tensor<50257x32xbf16>) -> !logits
  %top = weft.reduce max %l dims [1] : !logits -> tensor<64xf32>
  %tops = weft.broadcast %top dims [0] : tensor<64xf32> -> !logits
  %shifted = weft.sub %l, %tops : !logits
  %d = weft.convert %shifted : !logits -> tensor<64x50257xbf16>
  %db = weft.reduce sum %d dims [0] : tensor<64x50257xbf16> -> tensor<50257xbf16>
  %dx = weft.dot "tv,ve->te" %d, %w : (tensor<64x50257xbf16>, tensor<50257x32xbf16>) -> tensor<64x32xf32>
  %dw = weft.dot "te,tv->ve" %x, %d : (!x, tensor<64x50257xbf16>) -> !table
  %tied = weft.scatter sum %rows into %dw[%tokens] dims [0] batch [] : (!table, tensor<64x32xf32>, tensor<64xi32>) -> !table
  return %dx, %tied, %db : tensor<64x32xf32>, !table, tensor<50257xbf16>
}

// -----

!sum = tensor<67x32xf32>

// CHECK-LABEL: func @products_add_up_before_they_are_cut
// CHECK:       %[[P:.*]] = weft.dot {{.*}} -> tensor<72x32xf32>
// CHECK:       %[[Q:.*]] = weft.dot {{.*}} -> tensor<72x32xf32>
// CHECK-NEXT:  %[[BOTH:.*]] = weft.add %[[P]], %[[Q]]
// CHECK-NEXT:  %[[REAL:.*]] = weft.slice %[[BOTH]]
// CHECK-NEXT:  weft.add %arg0, %[[REAL]]
func.func @products_add_up_before_they_are_cut(%carry: !sum, %a: tensor<64x67xf32>,
    %x: tensor<64x32xbf16>, %y: tensor<64x32xbf16>) -> !sum {
  %d = weft.convert %a : tensor<64x67xf32> -> tensor<64x67xbf16>
  %p = weft.dot "te,tv->ve" %x, %d : (tensor<64x32xbf16>, tensor<64x67xbf16>) -> !sum
  %first = weft.add %carry, %p : !sum
  %q = weft.dot "te,tv->ve" %y, %d : (tensor<64x32xbf16>, tensor<64x67xbf16>) -> !sum
  %second = weft.add %first, %q : !sum
  return %second : !sum
}

// -----

// CHECK-LABEL: func @copies_that_pay
// CHECK:       weft.dot {{.*}} : (tensor<512x40xbf16>, tensor<40x512xbf16>)
func.func @copies_that_pay(%a: tensor<512x33xbf16>, %b: tensor<33x512xbf16>) -> tensor<512x512xf32> {
  %c = weft.dot "mk,kn->mn" %a, %b : (tensor<512x33xbf16>, tensor<33x512xbf16>) -> tensor<512x512xf32>
  return %c : tensor<512x512xf32>
}

// -----

// CHECK-LABEL: func @left_alone
// CHECK-NOT:   weft.pad
func.func @left_alone(%rows: tensor<1001x64xbf16>, %w: tensor<64x1024xbf16>, %x: tensor<8x1001xbf16>,
    %exact: tensor<600x601xf32>, %small: tensor<9x9xf32>)
    -> (tensor<1001x1024xf32>, tensor<8x64xf32>, tensor<600x600xf32>, tensor<9x9xf32>) {
  // Only the number of rows is odd.
  %tall = weft.dot "mk,kn->mn" %rows, %w : (tensor<1001x64xbf16>, tensor<64x1024xbf16>) -> tensor<1001x1024xf32>
  // A copy would be used for only 8 rows.
  %few = weft.dot "mk,kn->mn" %x, %rows : (tensor<8x1001xbf16>, tensor<1001x64xbf16>) -> tensor<8x64xf32>
  %wide = weft.dot "mk,nk->mn" %exact, %exact : (tensor<600x601xf32>, tensor<600x601xf32>) -> tensor<600x600xf32>
  %cast = weft.convert %small : tensor<9x9xf32> -> tensor<9x9xbf16>
  %tiny = weft.dot "mk,kn->mn" %cast, %cast : (tensor<9x9xbf16>, tensor<9x9xbf16>) -> tensor<9x9xf32>
  %out = weft.neg %tiny : tensor<9x9xf32>
  return %tall, %few, %wide, %out : tensor<1001x1024xf32>, tensor<8x64xf32>, tensor<600x600xf32>, tensor<9x9xf32>
}
