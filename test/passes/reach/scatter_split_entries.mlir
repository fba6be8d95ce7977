// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scatter_split_entries | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scatter_split_entries --why-not=scatter_split_entries 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @both_ends
// CHECK: sdy.manual_computation
// CHECK-COUNT-2: "stablehlo.scatter"
// CHECK: stablehlo.reduce_scatter
// CHECK-NOT: stablehlo.reduce_scatter
sdy.mesh @mesh = <["x"=4]>
func.func @both_ends(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %i: tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %j: tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %y: tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> tensor<16xi32> {
  %s = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<20xi32>, tensor<20xi32>) -> tensor<16xi32>
  %r = "stablehlo.scatter"(%s, %j, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<20xi32>, tensor<20xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}

// -----

// CHECK-LABEL: @alone
// CHECK-NOT: sdy.manual_computation
// WHY: scatter_split_entries declined stablehlo.scatter: XLA reduces it as well
sdy.mesh @mesh = <["x"=4]>
func.func @alone(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %i: tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %y: tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> tensor<16xi32> {
  %r = "stablehlo.scatter"(%u, %i, %y) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<16xi32>, tensor<20xi32>, tensor<20xi32>) -> tensor<16xi32>
  return %r : tensor<16xi32>
}
