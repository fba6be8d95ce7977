// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=gather_ghost_rows | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=gather_ghost_rows --why-not=gather_ghost_rows 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @one_ghost
// CHECK: sdy.manual_computation
// CHECK: stablehlo.collective_permute
// CHECK-SAME: -> tensor<1xi32>
// CHECK: (tensor<5xi32>, tensor<5xi32>) -> tensor<5xi32>
sdy.mesh @mesh = <["x"=4]>
func.func @one_ghost(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> (tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  %i = stablehlo.constant dense<[0, 1, 2, 3, 9, 4, 5, 6, 7, 13, 8, 9, 10, 11, 1, 12, 13, 14, 15, 5]> : tensor<20xi32>
  %r = "stablehlo.gather"(%u, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<20xi32>) -> tensor<20xi32>
  return %r : tensor<20xi32>
}

// -----

// CHECK-LABEL: @at_run_time
// CHECK-NOT: sdy.manual_computation
// WHY: gather_ghost_rows declined stablehlo.gather: its indices are not known
sdy.mesh @mesh = <["x"=4]>
func.func @at_run_time(%u: tensor<16xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %i: tensor<20xi32>)
    -> (tensor<20xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  %r = "stablehlo.gather"(%u, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}>
      : (tensor<16xi32>, tensor<20xi32>) -> tensor<20xi32>
  return %r : tensor<20xi32>
}
