// RUN: weft-opt %s --split-input-file --weft-set-target=gpu --weft-split-reductions --weft-fuse --weft-hold-rows | FileCheck %s

!full = tensor<8192x64xf32>
!rows = tensor<8192xf32>
!columns = tensor<64xf32>

// 256 blocks give two to nearly every multiprocessor.
// CHECK-LABEL: func @a_column_sum_rides_along
// CHECK-NEXT:    %[[ROWS:.*]]:3 = weft.fusion(%arg0)
// CHECK:           weft.reduce sum {{.*}} dims [1] : tensor<256x32x64xf32>
// CHECK:         weft.fusion(%[[ROWS]]#2) : (tensor<256x64xf32>) -> tensor<64xf32>
// CHECK-NOT:     weft.fusion
func.func @a_column_sum_rides_along(%x: !full) -> (!full, !columns) {
  %columns = weft.reduce sum %x dims [0] : !full -> !columns
  %rows = weft.reduce sum %x dims [1] : !full -> !rows
  %spread = weft.broadcast %rows dims [0] : !rows -> !full
  %y = weft.sub %x, %spread : !full
  return %y, %columns : !full, !columns
}

// -----

!full = tensor<40x64xf32>
!rows = tensor<40xf32>
!columns = tensor<64xf32>

// CHECK-LABEL: func @terms_that_it_computes_are_not_stored
// CHECK-NEXT:    weft.fusion(%arg0, %arg1) : ({{.*}}) -> (tensor<40xf32>, tensor<40xf32>, tensor<3x64xf32>)
// CHECK:           weft.pad
func.func @terms_that_it_computes_are_not_stored(%x: !full, %w: !full) -> (!rows, !columns) {
  %rows = weft.reduce sum %x dims [1] : !full -> !rows
  %spread = weft.broadcast %rows dims [0] : !rows -> !full
  %centered = weft.sub %x, %spread : !full
  %y = weft.mul %centered, %w : !full
  %most = weft.reduce max %y dims [1] : !full -> !rows
  %columns = weft.reduce min %y dims [0] : !full -> !columns
  return %most, %columns : !rows, !columns
}

// -----

!full = tensor<32x64xf32>
!rows = tensor<32xf32>
!columns = tensor<64xf32>

// CHECK-LABEL: func @a_sum_that_the_rows_need_stays_apart
// CHECK-NEXT:    weft.fusion(%arg0) : (tensor<32x64xf32>) -> tensor<2x64xf32>
func.func @a_sum_that_the_rows_need_stays_apart(%x: !full) -> !rows {
  %columns = weft.reduce sum %x dims [0] : !full -> !columns
  %spread = weft.broadcast %columns dims [1] : !columns -> !full
  %y = weft.sub %x, %spread : !full
  %rows = weft.reduce sum %y dims [1] : !full -> !rows
  return %rows : !rows
}

// -----

!full = tensor<32x9000xf32>

// CHECK-LABEL: func @long_rows_are_not_held
// CHECK-COUNT-2: weft.fusion(%arg0)
func.func @long_rows_are_not_held(%x: !full) -> (tensor<32xf32>, tensor<9000xf32>) {
  %columns = weft.reduce sum %x dims [0] : !full -> tensor<9000xf32>
  %rows = weft.reduce sum %x dims [1] : !full -> tensor<32xf32>
  return %rows, %columns : tensor<32xf32>, tensor<9000xf32>
}
