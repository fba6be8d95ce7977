// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scatter_parts_in_turn | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scatter_parts_in_turn --why-not=scatter_parts_in_turn 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @gathered
// CHECK-NOT: stablehlo.concatenate
// CHECK-COUNT-2: (tensor<16xi32>, tensor<8xi32>, tensor<8xi32>) -> tensor<16xi32>
sdy.mesh @mesh = <["x"=4]>
func.func @gathered(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %j: tensor<8xi32>)
    -> tensor<16xi32> {
  %i = stablehlo.constant dense<[15, 0, 7, 8, 3, 12, 4, 11, 1, 14, 6, 9, 2, 13, 5, 10]> : tensor<16xi32>
  %y = "stablehlo.gather"(%u, %j) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<8xi32>) -> tensor<8xi32>
  %both = stablehlo.concatenate %y, %y, dim = 0 : (tensor<8xi32>, tensor<8xi32>) -> tensor<16xi32>
  %r = "stablehlo.scatter"(%u, %i, %both) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}

// -----

// CHECK-LABEL: @given
// CHECK: stablehlo.concatenate
// WHY: scatter_parts_in_turn declined stablehlo.scatter: its updates are not gathered from a sharded array
sdy.mesh @mesh = <["x"=4]>
func.func @given(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %y: tensor<8xi32>)
    -> tensor<16xi32> {
  %i = stablehlo.constant dense<[15, 0, 7, 8, 3, 12, 4, 11, 1, 14, 6, 9, 2, 13, 5, 10]> : tensor<16xi32>
  %both = stablehlo.concatenate %y, %y, dim = 0 : (tensor<8xi32>, tensor<8xi32>) -> tensor<16xi32>
  %r = "stablehlo.scatter"(%u, %i, %both) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}
