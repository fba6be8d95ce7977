// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=split_entries | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=split_entries --why-not=split_entries 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @many
// CHECK: stablehlo.all_gather
// CHECK: sdy.sharding_constraint %arg1 <@mesh, [{"x"}]>
// CHECK: "stablehlo.gather"
sdy.mesh @mesh = <["x"=4]>
func.func @many(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %i: tensor<64xi32>)
    -> tensor<16xi32> {
  %y = "stablehlo.gather"(%u, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<64xi32>) -> tensor<64xi32>
  %r = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<64xi32>, tensor<64xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}

// -----

// CHECK-LABEL: @few
// CHECK-NOT: stablehlo.all_gather
// WHY: split_entries declined stablehlo.gather: its entries are few beside the rows
sdy.mesh @mesh = <["x"=4]>
func.func @few(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %i: tensor<20xi32>)
    -> tensor<16xi32> {
  %y = "stablehlo.gather"(%u, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<20xi32>) -> tensor<20xi32>
  %r = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<20xi32>, tensor<20xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}
