// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scatter_few_sorted | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scatter_few_sorted --why-not=scatter_few_sorted 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @integers
// CHECK: stablehlo.slice {{.*}}#1 [60:64]
// CHECK-NOT: stablehlo.pad
func.func @integers(%keys: tensor<64xi32>, %x: tensor<64xi32>, %y: tensor<4xi32>) -> tensor<64xi32> {
  %0 = stablehlo.iota dim = 0 : tensor<64xi32>
  %1:2 = "stablehlo.sort"(%keys, %0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %i: tensor<i32>, %j: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<64xi32>, tensor<64xi32>) -> (tensor<64xi32>, tensor<64xi32>)
  %2 = stablehlo.broadcast_in_dim %1#1, dims = [0] : (tensor<64xi32>) -> tensor<64x1xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %3 = stablehlo.pad %y, %zero, low = [60], high = [0], interior = [0] : (tensor<4xi32>, tensor<i32>) -> tensor<64xi32>
  %4 = "stablehlo.scatter"(%x, %2, %3) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) : (tensor<64xi32>, tensor<64x1xi32>, tensor<64xi32>) -> tensor<64xi32>
  return %4 : tensor<64xi32>
}

// -----

// CHECK-LABEL: @floats
// CHECK: stablehlo.pad
// WHY: may turn -0.0 into 0.0
func.func @floats(%keys: tensor<64xi32>, %x: tensor<64xf32>, %y: tensor<4xf32>) -> tensor<64xf32> {
  %0 = stablehlo.iota dim = 0 : tensor<64xi32>
  %1:2 = "stablehlo.sort"(%keys, %0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %i: tensor<i32>, %j: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<64xi32>, tensor<64xi32>) -> (tensor<64xi32>, tensor<64xi32>)
  %2 = stablehlo.broadcast_in_dim %1#1, dims = [0] : (tensor<64xi32>) -> tensor<64x1xi32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %3 = stablehlo.pad %y, %zero, low = [60], high = [0], interior = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<64xf32>
  %4 = "stablehlo.scatter"(%x, %2, %3) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<64xf32>, tensor<64x1xi32>, tensor<64xf32>) -> tensor<64xf32>
  return %4 : tensor<64xf32>
}

// -----

// CHECK-LABEL: @run_time
// CHECK: %[[PLACE:.*]] = stablehlo.dynamic_slice {{.*}}#1, %arg2, sizes = [1]
// CHECK-NOT: stablehlo.dynamic_update_slice
// CHECK: "stablehlo.scatter"({{.*}}, %[[PLACE]], %arg1){{.*}} unique_indices = false
func.func @run_time(%keys: tensor<64xi32>, %y: tensor<1xf32>, %at: tensor<i32>) -> tensor<64xf32> {
  %0 = stablehlo.iota dim = 0 : tensor<64xi32>
  %1:2 = "stablehlo.sort"(%keys, %0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %i: tensor<i32>, %j: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<64xi32>, tensor<64xi32>) -> (tensor<64xi32>, tensor<64xi32>)
  %2 = stablehlo.broadcast_in_dim %1#1, dims = [0] : (tensor<64xi32>) -> tensor<64x1xi32>
  %zeros = stablehlo.constant dense<0.0> : tensor<64xf32>
  %3 = stablehlo.dynamic_update_slice %zeros, %y, %at : (tensor<64xf32>, tensor<1xf32>, tensor<i32>) -> tensor<64xf32>
  %4 = "stablehlo.scatter"(%zeros, %2, %3) <{unique_indices = true, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<64xf32>, tensor<64x1xi32>, tensor<64xf32>) -> tensor<64xf32>
  return %4 : tensor<64xf32>
}
