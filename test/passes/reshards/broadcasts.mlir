// RUN: shardwright-opt %s --split-input-file --sw-broadcasts | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-broadcasts --why-not 2>&1 >/dev/null | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @outer
// CHECK: %[[ROWS:.*]] = stablehlo.broadcast_in_dim %arg0, dims = [0]
// CHECK-NEXT: %[[PINNED:.*]] = sdy.sharding_constraint %[[ROWS]] <@mesh, [{"d", ?}, {?}]>
// CHECK: %[[WHOLE:.*]] = sdy.manual_computation(%arg0)
// CHECK-NEXT: stablehlo.all_gather
// CHECK: %[[COLUMNS:.*]] = stablehlo.broadcast_in_dim %[[WHOLE]], dims = [1]
// CHECK-NEXT: stablehlo.subtract %[[COLUMNS]], %[[PINNED]]
sdy.mesh @mesh = <["d"=8]>
func.func @outer(%x: tensor<32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>})
    -> tensor<32x32xf32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<32xf32>) -> tensor<32x32xf32>
  %1 = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<32xf32>) -> tensor<32x32xf32>
  %2 = stablehlo.subtract %1, %0 : tensor<32x32xf32>
  return %2 : tensor<32x32xf32>
}

// -----

// XLA gathers the vector by itself here, since the matrix decides the sharding.
// CHECK-LABEL: @scaled_matrix
// CHECK-NOT: sdy.manual_computation
sdy.mesh @mesh = <["d"=8]>
func.func @scaled_matrix(%m: tensor<32x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}, {}]>},
                         %x: tensor<32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>})
    -> tensor<32x32xf32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<32xf32>) -> tensor<32x32xf32>
  %1 = stablehlo.multiply %0, %m : tensor<32x32xf32>
  return %1 : tensor<32x32xf32>
}

// -----

// CHECK-LABEL: @one_row_for_each_device
// CHECK-NOT: sdy.manual_computation
// WHY: what it broadcasts would be no smaller than a block of the result
sdy.mesh @mesh = <["d"=8]>
func.func @one_row_for_each_device(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>})
    -> tensor<8x8xf32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<8xf32>) -> tensor<8x8xf32>
  %2 = stablehlo.subtract %1, %0 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}
