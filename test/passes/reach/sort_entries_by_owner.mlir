// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=sort_entries_by_owner | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=sort_entries_by_owner --why-not=sort_entries_by_owner 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @shuffled
// CHECK-NOT: dense<[15, 0, 7
// CHECK: dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]>
// CHECK: stablehlo.scatter
sdy.mesh @mesh = <["x"=4]>
func.func @shuffled(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> tensor<16xi32> {
  %i = stablehlo.constant dense<[15, 0, 7, 8, 3, 12, 4, 11, 1, 14, 6, 9, 2, 13, 5, 10]> : tensor<16xi32>
  %y = "stablehlo.gather"(%u, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
  %r = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}

// -----

// CHECK-LABEL: @order_shows
// CHECK: dense<[15, 0, 7
// WHY: sort_entries_by_owner declined stablehlo.gather: its entries do not all end in scatters or reductions
sdy.mesh @mesh = <["x"=4]>
func.func @order_shows(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> tensor<16xi32> {
  %i = stablehlo.constant dense<[15, 0, 7, 8, 3, 12, 4, 11, 1, 14, 6, 9, 2, 13, 5, 10]> : tensor<16xi32>
  %r = "stablehlo.gather"(%u, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}
