// RUN: weft-opt %s --weft-fuse | weft-opt | FileCheck %s
// RUN: weft-compare %s

!t = tensor<32x40xf32>
// CHECK: func @main
func.func @main(%x: !t, %w: tensor<40x40xf32>) -> (tensor<1280xf32>, !t) {
  // A softmax is one kernel, which stores no exponentials.
  // CHECK-NEXT: %[[SOFTMAX:.*]]:3 = weft.fusion(%arg0) : {{.*}} -> (tensor<32xf32>, tensor<32xf32>, tensor<32x40xf32>)
  %top = weft.reduce max %x dims [1] : !t -> tensor<32xf32>
  %tops = weft.broadcast %top dims [0] : tensor<32xf32> -> !t
  %shifted = weft.sub %x, %tops : !t
  %e = weft.exp %shifted : !t
  %total = weft.reduce sum %e dims [1] : !t -> tensor<32xf32>
  %totals = weft.broadcast %total dims [0] : tensor<32xf32> -> !t
  %p = weft.div %e, %totals : !t

  // CHECK:      %[[Y:.*]] = weft.dot "ik,kj->ij" %[[SOFTMAX]]#2, %arg1
  %y = weft.dot "ik,kj->ij" %p, %w : (!t, tensor<40x40xf32>) -> !t
  

  // Every row needs all of a column's sum, so that is a kernel of its own.
  // CHECK-NEXT: weft.fusion(%[[Y]]) : {{.*}} -> tensor<40xf32> 
  // CHECK:      weft.fusion(%[[Y]], %{{.*}}) : (tensor<32x40xf32>, tensor<40xf32>) -> tensor<32x40xf32>
  %column = weft.reduce sum %y dims [0] : !t -> tensor<40xf32>
  %columns = weft.broadcast %column dims [1] : tensor<40xf32> -> !t
  %centred = weft.sub %y, %columns : !t
  // A reshape of a stored value costs nothing.
  // CHECK:      weft.reshape %[[Y]]
  // CHECK-NEXT: return
  %flat = weft.reshape %y : !t -> tensor<1280xf32>
  return %flat, %centred : tensor<1280xf32>, !t
}
