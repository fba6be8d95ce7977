// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=set_ghost_rows | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=set_ghost_rows --why-not=set_ghost_rows 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @one_ghost
// CHECK: sdy.manual_computation
// CHECK: (tensor<5xi32>, tensor<4xi32>, tensor<4xi32>) -> tensor<5xi32>
// CHECK: stablehlo.collective_permute
// CHECK: (tensor<4xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<4xi32>
sdy.mesh @mesh = <["x"=4]>
func.func @one_ghost(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %y: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> tensor<16xi32> {
  %i = stablehlo.constant dense<[0, 2, 3, 9, 4, 6, 7, 13, 8, 10, 11, 1, 12, 14, 15, 5]> : tensor<16xi32>
  %r = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    stablehlo.return %b : tensor<i32>
  }) : (tensor<16xi32>, tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}

// -----

// CHECK-LABEL: @twice
// CHECK-NOT: sdy.manual_computation
// WHY: set_ghost_rows declined stablehlo.scatter: it is not known to set each element at most once
sdy.mesh @mesh = <["x"=4]>
func.func @twice(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %y: tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> tensor<16xi32> {
  %i = stablehlo.constant dense<[0, 1, 2, 3, 9, 4, 5, 6, 7, 13, 8, 9, 10, 11, 1, 12, 13, 14, 15, 5]> : tensor<20xi32>
  %r = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    stablehlo.return %b : tensor<i32>
  }) : (tensor<16xi32>, tensor<20xi32>, tensor<20xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}
