// RUN: shardwright-opt %s --split-input-file --sw-separate-updates --sw-separate-updates | FileCheck %s

// CHECK-LABEL: @shifted
// CHECK: %[[PART:.*]] = stablehlo.slice
// CHECK: %[[STORED:.*]] = stablehlo.optimization_barrier %[[PART]]
// CHECK-NEXT: stablehlo.dynamic_update_slice %arg0, %[[STORED]]
func.func @shifted(%x: tensor<8xi32>, %at: tensor<i32>) -> tensor<8xi32> {
  %0 = stablehlo.slice %x [0:6] : (tensor<8xi32>) -> tensor<6xi32>
  %1 = stablehlo.dynamic_update_slice %x, %0, %at : (tensor<8xi32>, tensor<6xi32>, tensor<i32>) -> tensor<8xi32>
  return %1 : tensor<8xi32>
}

// -----

// CHECK-LABEL: @scattered
// CHECK: %[[STORED:.*]] = stablehlo.optimization_barrier
// CHECK-NEXT: "stablehlo.scatter"(%arg0, %arg1, %[[STORED]])
func.func @scattered(%x: tensor<128xi32>, %at: tensor<1xi32>) -> tensor<128xi32> {
  %0 = stablehlo.slice %x [0:6] : (tensor<128xi32>) -> tensor<6xi32>
  %1 = "stablehlo.scatter"(%x, %at, %0) <{scatter_dimension_numbers = #stablehlo.scatter<
      update_window_dims = [0], scatter_dims_to_operand_dims = [0]>}> ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    stablehlo.return %new : tensor<i32>
  }) : (tensor<128xi32>, tensor<1xi32>, tensor<6xi32>) -> tensor<128xi32>
  return %1 : tensor<128xi32>
}

// -----

// CHECK-LABEL: @stored_already
// CHECK-NOT: stablehlo.optimization_barrier
func.func @stored_already(%x: tensor<8xi32>, %y: tensor<6xi32>, %at: tensor<i32>) -> tensor<8xi32> {
  %0 = stablehlo.dynamic_update_slice %x, %y, %at : (tensor<8xi32>, tensor<6xi32>, tensor<i32>) -> tensor<8xi32>
  return %0 : tensor<8xi32>
}
